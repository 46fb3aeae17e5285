"""Times the calibration operators on CUDA tensors and on the CPU, and compares their losses."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import quantd
import torch
from torch import Tensor

TOKENS = 16384
GROUPS: dict[str, Any] = {"dtype": "int4", "scale_dtype": "bfloat16", "col_block_size": 128}


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    def seconds() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    return statistics.median(seconds() for _ in range(repeats))


def activations(columns: int) -> Tensor:
    """Few causes explain most of them, and the channels differ in size."""
    causes = columns // 4
    draw = partial(torch.randn, device="cuda")
    mixed = draw(TOKENS, causes) @ draw(causes, columns) / causes**0.5
    return ((mixed + 0.3 * draw(TOKENS, columns)) * (draw(columns) / 2).exp()).bfloat16()


def loss(weights: Tensor, gram: Tensor, results: list[Tensor], width: int) -> float:
    """The squared error of the layer's output, as a share of that output."""
    codes, scales = (result.cuda() for result in results)
    nibbles = torch.stack([codes.view(torch.int8) << 4 >> 4, codes.view(torch.int8) >> 4], -1)
    values = nibbles.reshape(len(weights), -1, width).double() * scales.double().unsqueeze(-1)
    errors, exact, gram = values.flatten(1) - weights, weights.double(), gram.double()
    return float((errors @ gram * errors).sum() / (exact @ gram * exact).sum())


def compare(
    name: str,
    op: str,
    inputs: dict[str, Tensor],
    attributes: dict[str, object],
    judge: Callable[[list[Tensor]], float] | None = None,
) -> None:
    on_host = {key: tensor.cpu() for key, tensor in inputs.items()}
    gpu, cpu = (partial(quantd.run, op, tensors, **attributes) for tensors in (inputs, on_host))
    results = gpu(), cpu()
    assert all(map(torch.equal, results[0], gpu())), f"{name} gave other bytes the second time"
    times = median_seconds(gpu, 9), median_seconds(cpu, 3)
    losses = [f"{judge(list(result)):.6f}" if judge else "" for result in results]
    print("|", " | ".join([name, *(f"{t * 1e3:.1f}" for t in times), *losses]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--columns", type=int, default=4096)
    options = parser.parse_args()
    torch.manual_seed(0)
    x = activations(options.columns)
    weights = (torch.randn(options.rows, options.columns, device="cuda") / 50).bfloat16()
    gram = quantd.gram(x)
    input_cross = quantd.cross(x, x + torch.randn_like(x) / 50)
    gradients = activations(options.rows)

    def coupling(rows: int) -> dict[str, Tensor]:
        squares = [quantd.gram(run) for run in gradients.split(rows, 1)]
        return {"gram": gram, "input_cross": input_cross, "output_gram": torch.cat(squares)}

    print(f"{torch.cuda.get_device_name()}, {options.rows} x {options.columns}\n")
    print("| Call | GPU, ms | CPU, ms | GPU's loss | CPU's loss |\n|---|--:|--:|--:|--:|")
    compare(f"gram of {TOKENS} tokens", "gram", {"x": x}, {})
    for name, given, changes in [
        ("nearest", {}, {"candidates": 1}),
        ("with gram", {"gram": gram}, {}),
        ("with gram, a scale for each row", {"gram": gram}, {"col_block_size": options.columns}),
        ("with all statistics, 256 rows coupled", coupling(256), {}),
        ("with all statistics, 1024 rows coupled", coupling(1024), {}),
    ]:
        attributes = GROUPS | changes
        judge = partial(loss, weights, gram, width=attributes["col_block_size"])
        compare(name, "calibrated_quant", {"x": weights, **given}, attributes, judge)


if __name__ == "__main__":
    main()
