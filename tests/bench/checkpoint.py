"""Measures `quantctl checkpoint` beside llm-compressor, and prints Markdown tables."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from llmcompressor import logger, model_free_ptq
from markdown_tables import print_heading, print_row
from programs import BIN, peak_mebibytes
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

QUANTCTL = BIN / "quantctl"
SCHEMES = ["FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "MXFP4A16"]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path("/usr/share/common-licenses/GPL-3")
WINDOWS, WINDOW_TOKENS = 4, 1024

# A Llama of 4.0 GiB in bfloat16: nine blocks and two embeddings, in four shards.
HIDDEN, INNER, KEY_VALUE, VOCABULARY, BLOCKS, SHARDS = 4096, 14336, 1024, 22528, 9, 4


def quantctl(*arguments: str | Path) -> Any:
    command = [QUANTCTL, *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def kept_modules(report: Any) -> list[str]:
    kept = (step["source"]["name"] for step in report["tensors"] if step["action"] == "keep")
    return sorted({"lm_head", *(name.removesuffix(".weight") for name in kept)})


def run_peer(source: Path, destination: Path, scheme: str, ignore: list[str]) -> None:
    model_free_ptq(source, destination, scheme=scheme, ignore=ignore, device="cpu")


def perplexity(folder: Path) -> float:
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if any(report.values()):
        sys.exit(f"{folder} does not load cleanly: {report}")
    tokens = AutoTokenizer.from_pretrained(folder)(" ".join(TEXT.read_text().split())).input_ids
    windows = torch.tensor(tokens[: WINDOWS * WINDOW_TOKENS]).view(WINDOWS, 1, WINDOW_TOKENS)
    with torch.no_grad():
        return math.exp(statistics.mean(model(w, labels=w).loss.item() for w in windows))


def measure_quality(work: Path, schemes: Sequence[str]) -> bool:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    print(f"{MODEL} has a perplexity of {perplexity(source):.3f}.")
    print_heading("Scheme", "Layers", "quantctl", "llm-compressor", "Difference", "Codes differing")
    met = True
    for scheme in schemes:
        ours, theirs = work / f"ours-{scheme}", work / f"theirs-{scheme}"
        report = quantctl("checkpoint", source, ours, "--scheme", scheme)
        run_peer(source, theirs, scheme, kept_modules(report))
        comparison = quantctl("compare", theirs, ours)
        rows = comparison["tensors"]
        if comparison["unmatched"] or any(row["a"] != row["b"] for row in rows):
            sys.exit(f"{scheme}: the two tools did not quantize the same layers")
        shares = [row["differing_codes"] for row in rows if row["a"] == scheme]
        own, peer = perplexity(ours), perplexity(theirs)
        met &= abs(own / peer - 1) <= 0.02
        figures = f"{own:.3f}", f"{peer:.3f}", f"{own / peer - 1:+.2%}"
        print_row(f"`{scheme}`", len(shares), *figures, f"{statistics.mean(shares):.2%}")
    return met


def generate(folder: Path) -> None:
    block = {
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (KEY_VALUE, HIDDEN),
        "self_attn.v_proj": (KEY_VALUE, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "mlp.gate_proj": (INNER, HIDDEN),
        "mlp.up_proj": (INNER, HIDDEN),
        "mlp.down_proj": (HIDDEN, INNER),
    }
    shapes = {"model.embed_tokens": (VOCABULARY, HIDDEN)}
    shapes |= {f"model.layers.{i}.{name}": block[name] for i in range(BLOCKS) for name in block}
    shapes["lm_head"] = (VOCABULARY, HIDDEN)
    torch.manual_seed(0)
    values = (torch.randn(VOCABULARY * HIDDEN) * 0.02).bfloat16()
    folder.mkdir()
    weight_map: dict[str, str] = {}
    for shard in range(SHARDS):
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        tensors = {
            f"{name}.weight": values[: math.prod(shape)].view(shape).clone()
            for i, (name, shape) in enumerate(shapes.items())
            if i * SHARDS // len(shapes) == shard
        }
        save_file(tensors, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    os.sync()


def finish(output: Path, start: float) -> float:
    """Returns the seconds from `start` until `output` is on the disk, and removes it."""
    subprocess.run(["sync", *output.iterdir()], check=True)
    seconds = time.perf_counter() - start
    shutil.rmtree(output)
    os.sync()
    return seconds


def measure_speed(work: Path, schemes: Sequence[str], rounds: int) -> bool:
    source, output = work / "source", work / "output"
    generate(source)
    print_heading("Scheme", "quantctl", "`cp`", "Of `cp`", "llm-compressor", "Speed-up", "Memory")
    met = True
    for scheme in schemes:
        arguments: list[str | Path] = ["checkpoint", source, output, "--scheme", scheme]
        ignore = kept_modules(quantctl(*arguments, "--dry-run"))
        ours, copies, peak = [], [], 0.0
        for _ in range(rounds):
            start = time.perf_counter()
            subprocess.run(["cp", "--recursive", "--reflink=never", source, output], check=True)
            copies.append(finish(output, start))
            start = time.perf_counter()
            peak = max(peak, peak_mebibytes([QUANTCTL, *arguments]))
            ours.append(finish(output, start))
        start = time.perf_counter()
        run_peer(source, output, scheme, ignore)
        peer, own, copy = finish(output, start), statistics.median(ours), statistics.median(copies)
        met &= peer / own >= 5 and own / copy <= 1.5 and peak < 512
        against_copy = f"{own:.2f} s", f"{copy:.2f} s", f"{own / copy:.2f}"
        against_peer = f"{peer:.1f} s", f"{peer / own:.1f}x"
        print_row(f"`{scheme}`", *against_copy, *against_peer, f"{peak:.0f} MiB")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-checkpoint", description=__doc__)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    parser.add_argument("--rounds", type=int, default=3, help="runs of quantctl and of cp")
    options = parser.parse_args()
    os.environ.pop("QUANTD_SERVER", None)
    logger.remove()  # llm-compressor logs to standard output.
    with tempfile.TemporaryDirectory() as work:
        if options.what == "quality":
            met = measure_quality(Path(work), options.schemes)
        else:
            met = measure_speed(Path(work), options.schemes, options.rounds)
    if not met:
        sys.exit("A goal was missed.")


if __name__ == "__main__":
    main()
