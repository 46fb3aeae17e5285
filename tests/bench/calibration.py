"""Measures `quantctl calibrate` beside llm-compressor and AutoRound, and prints Markdown tables.

Every tool gets the same layers, format, calibration text and number of cores, and `quantctl
evaluate` measures the checkpoint that it wrote. A peer's checkpoint is made once, and kept under
~/.cache/quantd/peers.
"""

import argparse
import fcntl
import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import calibration_peers
from calibration_peers import AUTO_ROUND, FLOOR, GROUP_SIZE, LLM_COMPRESSOR, RECIPES
from huggingface_hub import snapshot_download
from markdown_tables import print_heading, print_row
from programs import BIN
from safetensors import safe_open

QUANTCTL = BIN / "quantctl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quantd" / "peers"

NEAREST, QUICK, OURS = "Round to nearest", "Quantd --quick", "Quantd"
# These have scales for their activations, which `quantctl checkpoint` cannot give them.
NEED_DATA = {"NVFP4", "FP8"}
# Where activations are rounded too, it is enough to come this close to a model with float weights.
NEAR_FLOOR = 1.05


@dataclass(frozen=True)
class Goal:
    """The most that one of our runs may take, as a share of a peer's figure."""

    kl: dict[str, float]  # By peer, on every text.
    time: float  # Of llm-compressor's.


def goals_for(scheme: str) -> dict[str, Goal]:
    if scheme != "W4A16":
        return {OURS: Goal({LLM_COMPRESSOR: 0.75}, time=1)}
    return {
        QUICK: Goal({AUTO_ROUND: 0.85}, time=0.4),
        OURS: Goal({AUTO_ROUND: 0.6, LLM_COMPRESSOR: 1 / 3}, time=1),
    }


@dataclass
class Run:
    """A checkpoint, and what is known of it."""

    tool: str
    folder: Path
    cpu_seconds: float
    peak_mebibytes: float
    texts: list[dict[str, Any]] = field(default_factory=list)  # From `quantctl evaluate`.

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    def kl_over(self, other: "Run") -> list[float]:
        return [a["kl"] / b["kl"] for a, b in zip(self.texts, other.texts, strict=True)]

    def quantized_layers(self) -> set[str]:
        names = set()
        for file in self.checkpoint.glob("*.safetensors"):
            with safe_open(file, "numpy") as tensors:
                names |= set(tensors.keys())
        return {n.removesuffix(".weight_scale") for n in names if n.endswith(".weight_scale")}


def digest(*parts: object) -> str:
    """A short name for files' contents and for other values."""
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                while chunk := file.read(1 << 20):
                    result.update(chunk)
        else:
            result.update(repr(part).encode())
    return result.hexdigest()[:12]


def write_json(file: Path, value: Any) -> None:
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(value, indent=2))
    partial.replace(file)


class Bench:
    """Makes and evaluates the checkpoints of one model and calibration text."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.source = Path(options.model)
        if not self.source.is_dir():
            patterns = ["*.json", "*.txt", "*.safetensors", "*.jinja"]
            self.source = Path(snapshot_download(options.model, allow_patterns=patterns))
        weights = sorted(self.source.glob("*.safetensors"))
        self.key = digest(self.source / "config.json", *weights, options.text, options.threads)

    def execute(self, command: Sequence[str | Path], log: Path) -> tuple[str, float, float]:
        """Returns a command's output, its CPU seconds and its peak memory in MiB."""
        threads = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS", "QUANTD_THREADS"]
        environment = os.environ | dict.fromkeys(threads, str(self.options.threads))
        environment["CUDA_VISIBLE_DEVICES"] = ""
        environment.pop("QUANTD_SERVER", None)
        with tempfile.NamedTemporaryFile("r") as usage, log.open("w") as errors:
            timed = ["/usr/bin/time", "--format=%U %S %M", f"--output={usage.name}", *command]
            done = subprocess.run(
                timed, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment
            )
            if done.returncode != 0:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text()[-2000:]}")
            user, system, kibibytes = map(float, usage.read().split())
        return done.stdout, user + system, kibibytes / 1024

    def make(
        self,
        tool: str,
        folder: Path,
        command: Sequence[str | Path],
        seconds_in: Callable[[str], float] | None = None,
    ) -> Run:
        """Runs a command that writes folder/checkpoint, unless it has run to its end before."""
        folder.mkdir(parents=True, exist_ok=True)
        figures = folder / "figures.json"
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another benchmark may be making the same one.
            if not figures.exists():
                print(f"Making {folder}", file=sys.stderr)
                # A run that resumed would report only a part of its time.
                for leftover in folder.iterdir():
                    if leftover.is_dir():
                        shutil.rmtree(leftover)
                    elif leftover.name != "lock":
                        leftover.unlink()
                output, seconds, peak = self.execute(command, folder / "log")
                (folder / "output").write_text(output)
                seconds = seconds_in(output) if seconds_in else seconds
                write_json(figures, {"cpu_seconds": seconds, "peak_mebibytes": peak})
        return Run(tool, folder, **json.loads(figures.read_text()))

    def peer(self, tool: str, scheme: str) -> Run:
        if tool == AUTO_ROUND:
            key = digest(self.key, version("auto-round"), calibration_peers.AUTO_ROUND_SETTINGS)
        else:
            key = digest(self.key, version("llmcompressor"), RECIPES[scheme])
        folder = PEERS / f"{scheme}-{tool}-{key}"
        command: list[str | Path] = [sys.executable, calibration_peers.__file__, tool, scheme]
        command += [self.source, folder / "checkpoint", self.options.text]
        # The peers log to standard output too.
        return self.make(
            tool, folder, command, lambda output: json.loads(output.splitlines()[-1])["cpu_seconds"]
        )

    def peers(self, scheme: str) -> list[Run]:
        tools = [LLM_COMPRESSOR]
        if scheme == "W4A16" and not self.options.no_autoround:
            tools.append(AUTO_ROUND)
        return [] if self.options.no_peer else [self.peer(tool, scheme) for tool in tools]

    def ours(self, tool: str, scheme: str) -> Run:
        flags = ["--scheme", scheme, "--json"]
        if scheme == "W4A16":
            flags += ["--group-size", str(GROUP_SIZE)]
        if self.options.loader:
            flags += ["--for", self.options.loader]
        name = {NEAREST: "nearest", QUICK: "quick", OURS: "calibrated"}[tool]
        folder = self.work / f"{scheme}-{name}-{digest(self.key, flags)}"
        arguments: list[str | Path] = [self.source, folder / "checkpoint", *flags]
        if tool == NEAREST:
            return self.make(tool, folder, [QUANTCTL, "checkpoint", *arguments])
        arguments += ["--text", self.options.text, *(["--quick"] if tool == QUICK else [])]
        return self.make(
            tool,
            folder,
            [QUANTCTL, "calibrate", *arguments],
            lambda output: json.loads(output)["calibration"]["cpu_seconds"],
        )

    def evaluate(self, runs: Sequence[Run]) -> None:
        """Fills in each run's `texts`, from its last evaluation on them where that still holds."""
        name = f"evaluation-{digest(*map(digest, self.options.evaluate_on))}.json"
        flags = [word for text in self.options.evaluate_on for word in ("--text", text)]

        def measure(run: Run) -> None:
            print(f"Evaluating {run.folder}", file=sys.stderr)
            command = [QUANTCTL, "evaluate", self.source, run.checkpoint, *flags, "--json"]
            output, _, _ = self.execute(command, run.folder / "evaluation.log")
            write_json(run.folder / name, json.loads(output))

        def read(run: Run) -> Any:
            return json.loads((run.folder / name).read_text())

        for run in runs:
            if not (run.folder / name).exists():
                measure(run)
        # Another perplexity for the float model means that `evaluate` now takes other windows.
        newest = read(max(runs, key=lambda run: (run.folder / name).stat().st_mtime))
        for run in runs:
            if not math.isclose(
                read(run)["float_perplexity"], newest["float_perplexity"], rel_tol=1e-3
            ):
                measure(run)
            run.texts = read(run)["texts"]

    def measure(self, scheme: str) -> dict[str, Run]:
        nearest = [] if scheme in NEED_DATA else [self.ours(NEAREST, scheme)]
        ours = [self.ours(tool, scheme) for tool in goals_for(scheme)]
        runs = {run.tool: run for run in [*nearest, *self.peers(scheme), *ours]}
        for run in runs.values():
            if odd := run.quantized_layers() ^ runs[OURS].quantized_layers():
                sys.exit(f"{scheme}: only one of {run.tool} and {OURS} quantized {min(odd)}")
        self.evaluate(list(runs.values()))
        if scheme != "W4A16" and any(missed_kl(OURS, goals_for(scheme)[OURS], runs)):
            runs[FLOOR] = self.peer(FLOOR, scheme)
            self.evaluate(list(runs.values()))
        return runs


def missed_kl(tool: str, goal: Goal, runs: dict[str, Run]) -> Iterator[str]:
    run = runs[tool]
    for peer, most in goal.kl.items():
        for index, ratio in enumerate(run.kl_over(runs[peer]) if peer in runs else []):
            at_floor = FLOOR in runs and run.kl_over(runs[FLOOR])[index] <= NEAR_FLOOR
            if not (ratio <= most or at_floor):
                text = Path(run.texts[index]["name"]).name
                yield f"KL on {text} is {ratio:.3f} of {peer}'s, and the goal is {most:.3g}"


def missed_cost(tool: str, goal: Goal, runs: dict[str, Run]) -> Iterator[str]:
    run = runs[tool]
    if LLM_COMPRESSOR in runs:
        ratio = run.cpu_seconds / runs[LLM_COMPRESSOR].cpu_seconds
        if ratio > goal.time:
            yield f"CPU time is {ratio:.2f} of {LLM_COMPRESSOR}'s, and the goal is {goal.time}"
    for peer in LLM_COMPRESSOR, AUTO_ROUND:
        if peer in runs and run.peak_mebibytes >= runs[peer].peak_mebibytes:
            yield f"peak memory is not below {peer}'s"


def missed_goals(scheme: str, runs: dict[str, Run]) -> Iterator[str]:
    for tool, goal in goals_for(scheme).items():
        for miss in *missed_kl(tool, goal, runs), *missed_cost(tool, goal, runs):
            yield f"{scheme}, {tool}: {miss}"


def print_runs(scheme: str, runs: dict[str, Run], peers: Sequence[str]) -> None:
    for run in runs.values():
        figures = [f"{text['kl']:#.3g} ± {text['kl_error']:#.1g}" for text in run.texts]
        for peer in peers:
            compared = run.tool in (OURS, QUICK) and peer in runs
            ratios = run.kl_over(runs[peer]) if compared else []
            figures.append(", ".join(f"{ratio:.2f}" for ratio in ratios))
        cost = f"{run.cpu_seconds:,.0f}", f"{run.peak_mebibytes:,.0f}"
        print_row(f"`{scheme}`, {run.tool}", *figures, *(("", "") if run.tool == FLOOR else cost))


def draw(scheme: str, runs: dict[str, Run], texts: Sequence[Path], file: Path) -> None:
    """Draws KL against CPU time, with a panel for each text."""
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "quantd", "font.size": 9}
    size = 3.8 * len(texts), 2.6
    figure, panels = plt.subplots(1, len(texts), figsize=size, sharey=True, squeeze=False)
    timed = [run for run in runs.values() if run.tool not in (NEAREST, FLOOR)]
    seconds = [run.cpu_seconds for run in timed]
    for index, axes in enumerate(panels[0]):
        for run in timed:
            point = run.cpu_seconds, run.texts[index]["kl"]
            color = "tab:blue" if run.tool in (OURS, QUICK) else "dimgray"
            axes.scatter(*point, color=color)
            offset, side = ((0, -6), "top") if run.tool == OURS else ((0, 5), "bottom")
            place = {"textcoords": "offset points", "ha": "center", "va": side}
            axes.annotate(run.tool, point, offset, color=color, **place)
        if NEAREST in runs:
            kl = runs[NEAREST].texts[index]["kl"]
            axes.axhline(kl, color="gray", linestyle="--", linewidth=1)
            where = axes.get_yaxis_transform()
            axes.text(0.98, kl, NEAREST, transform=where, ha="right", va="bottom", color="dimgray")
        axes.set(title=f"{scheme}, on {texts[index].stem}", xlabel="CPU seconds", xscale="log")
        axes.set_xlim(min(seconds) / 2.5, max(seconds) * 2.5)
        axes.xaxis.set_major_locator(plt.LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    highest = max(text["kl"] for run in runs.values() for text in run.texts)
    panels[0][0].set(ylabel="KL divergence (lower is better)", ylim=(0, 1.12 * highest))
    figure.tight_layout()
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench-checkpoint quality", description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, required=True, metavar="FILE", help="the plain text to calibrate on")
    add(
        "--evaluate-on",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a text to measure KL on; give one of the calibration text's kind, and one of another",
    )
    add("--model", default=MODEL, help="a folder, or a name on Hugging Face (default: %(default)s)")
    add("--schemes", nargs="+", choices=RECIPES, default=list(RECIPES))
    add("--for", dest="loader", help="passed on to quantctl")
    add("--threads", type=int, default=1, metavar="N", help="cores for each tool (default: 1)")
    add("--keep", type=Path, metavar="DIR", help="keep our checkpoints here, and reuse those in it")
    add(
        "--chart", type=Path, metavar="FILE", help="draw the first scheme's KL against time, as SVG"
    )
    add("--no-autoround", action="store_true", help="leave out AutoRound, which is slow")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--no-peer", action="store_true", help="leave out both peers")
    which("--peers-only", action="store_true", help="only make the peers' checkpoints")
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if not options.evaluate_on and not options.peers_only:
        parser.error("give a text to measure KL on, with --evaluate-on")
    for text in options.text, *options.evaluate_on:
        if not text.is_file():
            parser.error(f"{text} is not a file")
    for text in options.evaluate_on:
        if text.read_bytes() in options.text.read_bytes():
            parser.error(f"{text} is in the calibration text; evaluate on another")
    return options


def compare(bench: Bench) -> list[str]:
    """Prints the table, and returns the goals that were missed."""
    options = bench.options
    results = {scheme: bench.measure(scheme) for scheme in options.schemes}
    peers = [p for p in (LLM_COMPRESSOR, AUTO_ROUND) if any(p in r for r in results.values())]
    print(f"{options.model}, calibrated on {options.text.name} with --threads {options.threads}.")
    print_heading(
        "Method",
        *(f"KL, {text.stem}" for text in options.evaluate_on),
        *(f"Of {peer}'s" for peer in peers),
        "CPU seconds",
        "Peak MiB",
    )
    for scheme, runs in results.items():
        print_runs(scheme, runs, peers)
    if options.chart:
        draw(options.schemes[0], results[options.schemes[0]], options.evaluate_on, options.chart)
    return [miss for scheme, runs in results.items() for miss in missed_goals(scheme, runs)]


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options, options.keep or Path(work))
        if options.peers_only:
            for run in (run for scheme in options.schemes for run in bench.peers(scheme)):
                cost = f"{run.cpu_seconds:.0f} CPU seconds, {run.peak_mebibytes:.0f} MiB"
                print(f"{run.checkpoint}: {cost}", flush=True)
        elif missed := compare(bench):
            sys.exit("\n".join(["\nGoals missed:", *missed]))


if __name__ == "__main__":
    main()
