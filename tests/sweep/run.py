"""Quantizes a tiny model of every architecture in transformers, and loads each result.

An outcome is right, refused with a cause, or wrong. Exits with 1 if any is wrong, or if a type
of model that came out right is missing from the checked ones in checkpoint/loader_facts.cc.
"""

import argparse
import collections
import dataclasses
import gc
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "HF_DEACTIVATE_ASYNC_LOAD": "1"}
os.environ.pop("QUANTD_SERVER", None)
sys.path.append(os.path.join(os.path.dirname(__file__), "../interop"))

import compressed_tensors.compressors  # noqa: F401  Imported once, for all the children.
import quantd._models.calibration  # noqa: F401
import torch
import transformers
import transformers.modeling_layers
import transformers.quantizers.quantizer_compressed_tensors
from tiny_models import GROUPS, Architecture, architectures
from trials import CALIBRATED, REFUSED, RIGHT, SCHEMES, WRONG, Outcome, Subject, describe

ROOT = Path(__file__).resolve().parents[2]
# Of the processor. An ordinary architecture takes a tenth of each, or less.
SECONDS_TO_BUILD = 6
SECONDS_IN_ALL = 120
MEMORY_BYTES = 6 << 30


@dataclasses.dataclass
class Result:
    architecture: Architecture
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    why_not_built: str = ""
    why_not_generated: str = ""  # If the float model's generate() fails, only the rest is tried.


def try_architecture(
    architecture: Architecture, options: argparse.Namespace, folder: Path, pipe: Connection
):
    """Runs in a child. It reports as it goes, so that the parent knows how far a crash came."""
    quantctl = options.quantctl.resolve()
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_TO_BUILD, SECONDS_IN_ALL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.alarm(10 * SECONDS_IN_ALL)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    try:
        try:
            subject = Subject(architecture, quantctl, folder, torch.bfloat16)
        except RuntimeError:  # Some models run only in float32.
            subject = Subject(architecture, quantctl, folder, torch.float32)
    except Exception as error:
        pipe.send(Result(architecture, why_not_built=describe(error)))
        return
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_IN_ALL, SECONDS_IN_ALL))
    pipe.send(Result(architecture, [Outcome("any", WRONG, "the process died")]))
    outcomes = [subject.calibrate()] if options.calibrate else list(subject.outcomes())
    pipe.send(Result(architecture, outcomes, "", subject.why_not_generated))


def results_of(chosen: list[Architecture], options: argparse.Namespace) -> Iterator[Result]:
    """Each architecture gets a fork of this process, which has imported the libraries already."""
    context = multiprocessing.get_context("fork")
    waiting, running, latest = collections.deque(chosen), {}, {}
    gc.freeze()
    while waiting or running:
        while waiting and len(running) < options.jobs:
            architecture, folder = waiting.popleft(), tempfile.TemporaryDirectory()
            reader, writer = context.Pipe(duplex=False)
            arguments = (architecture, options, Path(folder.name), writer)
            child = context.Process(target=try_architecture, args=arguments)
            child.start()
            writer.close()
            running[reader] = child, folder
            latest[reader] = Result(architecture, why_not_built="out of time or memory")
        for reader in wait(running):
            try:
                latest[reader] = reader.recv()
            except EOFError:
                child, folder = running.pop(reader)
                child.join()
                folder.cleanup()
                yield latest.pop(reader)
    gc.unfreeze()


def is_mostly_quantized(outcome: Outcome) -> bool:
    return outcome.verdict == RIGHT and outcome.quantized_share > 0.5


def line_of(result: Result) -> str:
    name = f"{result.architecture.class_name} ({result.architecture.model_type})"
    if result.why_not_built:
        return f"{name}: not built: {result.why_not_built}"
    verdicts = [
        f"{each.trial} {each.verdict}"
        + (f" {each.quantized_share:.0%}" if each.verdict == RIGHT else "")
        + (" by dequantize" if each.dequantize else "")
        for each in result.outcomes
    ]
    details = [f"\n    {each.trial}: {each.detail}" for each in result.outcomes if each.detail]
    if result.why_not_generated:
        details.append(f"\n    the float model does not generate: {result.why_not_generated}")
    return f"{name}: {', '.join(verdicts)}{''.join(details)}"


def table_of(results: list[Result], trials: list[str]) -> str:
    rows = [
        ["Architectures", "Built", *trials, "Any scheme"],
        ["---", *["--:"] * (len(trials) + 2)],
    ]
    for group in GROUPS:
        members = [each for each in results if each.architecture.group == group]
        if not members:
            continue
        built = [each for each in members if each.outcomes]
        row = [group.capitalize(), f"{len(built)} of {len(members)}"]
        for scheme in trials:
            outcomes = [o for each in built for o in each.outcomes if o.trial == scheme]
            verdicts = collections.Counter(each.verdict for each in outcomes)
            mostly = sum(map(is_mostly_quantized, outcomes))
            row.append(f"{verdicts[RIGHT]} ({mostly}) / {verdicts[REFUSED]} / {verdicts[WRONG]}")
        mostly = sum(any(map(is_mostly_quantized, each.outcomes[:3])) for each in built)
        rows.append([*row, f"{mostly} ({mostly / max(len(built), 1):.0%})"])
    legend = "right (with most linear weights quantized) / refused / wrong"
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), legend])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these model types, classes or groups")
    parser.add_argument("--sample", type=int, metavar="N", help="only N, chosen at random")
    parser.add_argument("--calibrate", action="store_true", help="try `calibrate` instead")
    parser.add_argument("--seed", type=int, default=0, help="for --sample")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every outcome")
    programs = Path(os.environ.get("QUANTD_BIN_DIR", ROOT / "build" / "bin"))
    parser.add_argument("--quantctl", type=Path, default=programs / "quantctl")
    arguments = parser.parse_args()
    known = {name for each in architectures() for name in dataclasses.astuple(each)}
    if unknown := set(arguments.names) - known:
        parser.error(f"{min(unknown)} is no model type, class or group ({', '.join(GROUPS)})")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    names = set(arguments.names)
    chosen = [each for each in architectures() if not names or names & {*dataclasses.astuple(each)}]
    if arguments.sample:
        chosen = random.Random(arguments.seed).sample(chosen, min(arguments.sample, len(chosen)))
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)

    results = []
    for result in results_of(chosen, arguments):
        print(line_of(result), flush=True)
        results.append(result)
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(each) for each in results]))
    table = table_of(results, [CALIBRATED] if arguments.calibrate else SCHEMES)
    print(f"\ntransformers {transformers.__version__}\n{table}")

    outcomes = [(each.architecture, outcome) for each in results for outcome in each.outcomes]
    wrong = {of.class_name for of, outcome in outcomes if outcome.verdict == WRONG}
    unlisted = {outcome.unlisted_type for _, outcome in outcomes} - {""}
    for label, found in [("Wrong", wrong), ("Not among the checked types", unlisted)]:
        if found:
            print(f"{label}: {' '.join(sorted(found))}")
    if not outcomes:
        print("None of these could be built")
    return 1 if wrong or unlisted or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
