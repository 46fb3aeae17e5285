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
from compressed_tensors.quantization import preset_name_to_scheme
from huggingface_hub import snapshot_download
from llmcompressor import logger, model_free_ptq
from markdown_tables import print_heading, print_row
from programs import BIN, peak_mebibytes
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

QUANTCTL = BIN / "quantctl"
SCHEMES = [
    *("FP8_DYNAMIC", "FP8_BLOCK", "MXFP8", "W8A8", "W8A16"),
    *("W4A16", "W4A16_ASYM", "W4AFP8", "NVFP4A16", "MXFP4A16", "MXFP4"),
]
# llm-compressor does not write these, so they are only timed.
MODELSLIM_SCHEMES = ["W8A8_DYNAMIC", "W4A8_DYNAMIC", "W8A8_MXFP8", "W4A4_MXFP4"]
# The largest group that divides every layer of the model below.
GROUP_SIZE = 64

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


def run_peer(source: Path, destination: Path, scheme: Any, ignore: list[str]) -> None:
    model_free_ptq(source, destination, scheme=scheme, ignore=ignore, device="cpu")


def weight_snr(source: Path, folder: Path) -> float:
    """The mean over the quantized layers, in dB."""
    rows = quantctl("compare", source, folder)["tensors"]
    return float(statistics.mean(row["snr_db"] for row in rows if not row["equal"]))


def perplexity(folder: Path) -> float:
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if any(report.values()):
        sys.exit(f"{folder} does not load cleanly: {report}")
    tokens = AutoTokenizer.from_pretrained(folder)(" ".join(TEXT.read_text().split())).input_ids
    windows = torch.tensor(tokens[: WINDOWS * WINDOW_TOKENS]).view(WINDOWS, 1, WINDOW_TOKENS)
    with torch.no_grad():
        model(windows[0, :, :2])  # This decodes the weights.
        torch.nn.Module.float(model)  # transformers refuses this for a model that was quantized.
        return math.exp(statistics.mean(model(w, labels=w).loss.item() for w in windows))


def measure_quality(work: Path, schemes: Sequence[str]) -> bool:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    original = perplexity(source)
    print(f"{MODEL} has a perplexity of {original:.2f}.")
    print_heading("Scheme", "Perplexity", "Rise", "llm-compressor", "Weights, dB", "llm-compressor")
    met = True
    for scheme in (each for each in schemes if each in SCHEMES):
        ours, theirs = work / f"ours-{scheme}", work / f"theirs-{scheme}"
        preset = preset_name_to_scheme(scheme, ["Linear"])
        flags = ["--scheme", scheme, "--for", "transformers"]
        if preset.weights.group_size == 128:
            preset.weights.group_size = GROUP_SIZE
            flags += ["--group-size", str(GROUP_SIZE)]
        report = quantctl("checkpoint", source, ours, *flags)
        # For W4AFP8 it would choose a format that vLLM does not read.
        config = json.loads((ours / "config.json").read_text())
        preset.format = config["quantization_config"]["format"]
        run_peer(source, theirs, preset, kept_modules(report))
        comparison = quantctl("compare", theirs, ours)
        if comparison["unmatched"] or any(row["a"] != row["b"] for row in comparison["tensors"]):
            sys.exit(f"{scheme}: the two tools did not quantize the same layers")
        own, peer = perplexity(ours), perplexity(theirs)
        met &= own / peer <= 1.02
        snrs = (f"{weight_snr(source, folder):.2f}" for folder in (ours, theirs))
        print_row(f"`{scheme}`", f"{own:.2f}", f"{own / original - 1:+.1%}", f"{peer:.2f}", *snrs)
    return met


def generate(folder: Path, mlp: str) -> None:
    block = {
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (KEY_VALUE, HIDDEN),
        "self_attn.v_proj": (KEY_VALUE, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        f"{mlp}.gate_proj": (INNER, HIDDEN),
        f"{mlp}.up_proj": (INNER, HIDDEN),
        f"{mlp}.down_proj": (HIDDEN, INNER),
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


def measure_speed(work: Path, schemes: Sequence[str], rounds: int, with_peer: bool) -> bool:
    output = work / "output"
    print_heading("Scheme", "quantctl", "`cp`", "Of `cp`", "llm-compressor", "Speed-up", "Memory")
    met = True
    for scheme in schemes:
        # This scheme is only for experts, so it gets the MLPs under an expert's name.
        mlp = "mlp.experts.0" if scheme == "W4A8_DYNAMIC" else "mlp"
        if not (source := work / mlp).exists():
            generate(source, mlp)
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
        own, copy = statistics.median(ours), statistics.median(copies)
        met &= own <= copy and peak < 512
        against_peer = "", ""
        if with_peer and scheme in SCHEMES:
            start = time.perf_counter()
            run_peer(source, output, scheme, ignore)
            peer = finish(output, start)
            met &= peer / own >= 5
            against_peer = f"{peer:.1f} s", f"{peer / own:.1f}x"
        against_copy = f"{own:.2f} s", f"{copy:.2f} s", f"{own / copy:.2f}"
        print_row(f"`{scheme}`", *against_copy, *against_peer, f"{peak:.0f} MiB")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-checkpoint", description=__doc__)
    parser.epilog = (
        "For `quantctl calibrate`, see ./dev bench-checkpoint quality --text FILE --help"
    )
    parser.add_argument("what", choices=["quality", "speed"])
    schemes = SCHEMES + MODELSLIM_SCHEMES
    parser.add_argument("--schemes", nargs="+", choices=schemes, default=schemes)
    parser.add_argument("--no-peer", action="store_true", help="do not time llm-compressor")
    parser.add_argument("--rounds", type=int, default=3, help="runs of quantctl and of cp")
    options = parser.parse_args()
    os.environ.pop("QUANTD_SERVER", None)
    logger.remove()  # llm-compressor logs to standard output.
    with tempfile.TemporaryDirectory() as work:
        if options.what == "quality":
            met = measure_quality(Path(work), options.schemes)
        else:
            met = measure_speed(Path(work), options.schemes, options.rounds, not options.no_peer)
    if not met:
        sys.exit("A goal was missed.")


if __name__ == "__main__":
    main()
