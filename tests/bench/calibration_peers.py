"""Calibrates a model with one peer, and prints the CPU seconds that took, without the imports.

Each tool is imported only where it is used, so that one does not count towards another's memory.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LLM_COMPRESSOR, AUTO_ROUND, FLOOR = "llm-compressor", "AutoRound", "activations-only"
WINDOWS, WINDOW_TOKENS = 64, 512
# The largest group that divides every layer of SmolLM2.
GROUP_SIZE = 64


@dataclass(frozen=True)
class Recipe:
    """What llm-compressor does besides GPTQ."""

    observer: str
    smoothing: float = 0  # SmoothQuant's strength.
    awq: bool = False


RECIPES = {
    "W4A16": Recipe("imatrix_mse"),
    "NVFP4": Recipe("nvfp4_expanded_imatrix"),
    "MXFP4": Recipe("imatrix_mse"),
    "W8A8": Recipe("memoryless_minmax", smoothing=0.8),
    "FP8": Recipe("memoryless_minmax", smoothing=0.8),
}
AUTO_ROUND_SETTINGS = {"iters": 200, "batch_size": 4, "group_size": GROUP_SIZE, "sym": True}

# Takes the model, its tokenizer, the windows of tokens and the folder to write.
Quantizer = Callable[[Any, Any, Any, Path], None]


def smoothing_mappings(model: Any) -> list[Any]:
    """Pairs the layers that share an input with its producer."""
    if model.config.model_type == "gpt_neox":
        return [
            [["re:.*query_key_value"], "re:.*input_layernorm"],
            [["re:.*dense_h_to_4h"], "re:.*post_attention_layernorm"],
        ]
    return [
        [["re:.*q_proj", "re:.*k_proj", "re:.*v_proj"], "re:.*input_layernorm"],
        [["re:.*gate_proj", "re:.*up_proj"], "re:.*post_attention_layernorm"],
        [["re:.*down_proj"], "re:.*up_proj"],
    ]


def llm_compressor(scheme: str, recipe: Recipe, float_weights: bool) -> Quantizer:
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform.awq import AWQModifier
    from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier

    preset = preset_name_to_scheme(scheme, ["Linear"])
    preset.weights.observer = recipe.observer
    if scheme == "W4A16":
        preset.weights.group_size = GROUP_SIZE
    if scheme == "FP8":
        preset.weights.strategy = "channel"  # As ours. The preset has one scale for the tensor.
    if float_weights:
        preset.weights = None

    def quantize(model: Any, tokenizer: Any, windows: Any, destination: Path) -> None:
        steps = []
        if recipe.smoothing:
            mappings = smoothing_mappings(model)
            steps.append(
                SmoothQuantModifier(smoothing_strength=recipe.smoothing, mappings=mappings)
            )
        if recipe.awq and not float_weights:
            steps.append(AWQModifier(duo_scaling="both"))
        head = next(n for n, m in model.named_modules() if m is model.get_output_embeddings())
        rounding = QuantizationModifier if float_weights else GPTQModifier
        steps.append(rounding(config_groups={"group_0": preset}, ignore=[head]))
        samples = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in windows]
        dataset = torch.utils.data.DataLoader(samples)
        oneshot(model=model, processor=tokenizer, dataset=dataset, recipe=steps)
        model.save_pretrained(destination, save_compressed=not float_weights)
        tokenizer.save_pretrained(destination)

    return quantize


def auto_round() -> Quantizer:
    from auto_round import AutoRound

    def quantize(model: Any, tokenizer: Any, windows: Any, destination: Path) -> None:
        tuner = AutoRound(
            model,
            tokenizer,
            scheme="W4A16",
            dataset=list(windows.split(1)),
            nsamples=len(windows),
            seqlen=windows.shape[1],
            device_map="cpu",
            **AUTO_ROUND_SETTINGS,
        )
        tuner.quantize_and_save("exported", format="llm_compressor")
        # It adds a folder with a name of its own.
        (config,) = Path("exported").rglob("config.json")
        shutil.move(config.parent, destination)

    return quantize


def run(quantize: Quantizer, source: Path, destination: Path, text: Path) -> float:
    """Returns the CPU seconds from reading the model to having written it."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    start = time.process_time()
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(text.read_text(), return_tensors="pt", verbose=False).input_ids[0]
    if len(ids) < WINDOW_TOKENS:
        raise SystemExit(f"{text} has {len(ids)} tokens, and a window takes {WINDOW_TOKENS}")
    starts = torch.linspace(0, len(ids) - WINDOW_TOKENS, WINDOWS).long()
    windows = torch.stack([ids[at : at + WINDOW_TOKENS] for at in starts])
    # Without the processor's help, PyTorch multiplies bfloat16 many times slower than float32.
    dtype = "auto" if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    quantize(model, tokenizer, windows, destination)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=[LLM_COMPRESSOR, AUTO_ROUND, FLOOR])
    parser.add_argument("scheme", choices=RECIPES)
    for name in "source", "destination", "text":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    options = parser.parse_args()
    if options.tool != AUTO_ROUND:
        quantize = llm_compressor(options.scheme, RECIPES[options.scheme], options.tool == FLOOR)
    elif options.scheme == "W4A16":
        quantize = auto_round()
    else:
        parser.error(f"{AUTO_ROUND} is set up for W4A16 only")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # The tools leave files in the working directory.
        seconds = run(quantize, options.source, options.destination, options.text)
    print(json.dumps({"cpu_seconds": seconds}))


if __name__ == "__main__":
    main()
