"""The calls that the benchmark times, each with the same work in its peers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import other_peers
import torch
import torch_peers
from torch import Tensor
from torch_peers import E4M3

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    attributes: dict[str, object]
    inputs: dict[str, Tensor]
    # Takes the inputs in order, and is timed both eagerly and compiled.
    in_torch: Callable[..., object] | None = None
    # Each takes the inputs in order, and prepares a call.
    others: dict[str, Callable[..., Call]] = field(default_factory=dict)


def normal(dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape).to(getattr(torch, dtype))


def scales_per(per: str, rows: int, columns: int) -> Tensor:
    shape = {"tensor": (1,), "column": (columns,), "row": (rows, 1)}[per]
    return torch.rand(shape) / 64 + 0.02


def quantize(rows: int, columns: int, x: str, y: str, per: str) -> Case:
    others: dict[str, Callable[..., Call]] = {}
    if y in ("int8", E4M3):
        others["ONNX Runtime"] = partial(other_peers.onnx_quantize, dtype=y)
        others["torchao"] = partial(other_peers.ao_quantize, dtype=y)
    return Case(
        f"quantize {x} to {y}, per {per}",
        "quantize",
        {"dtype": y, "axis": 0 if per == "row" else 1},
        {"x": normal(x, rows, columns), "scales": scales_per(per, rows, columns)},
        partial(torch_peers.quantize, dtype=y) if y in torch_peers.LARGEST else None,
        others,
    )


def cast(rows: int, columns: int, x: str, y: str, op: str = "dtype_cast") -> Case:
    return Case(
        f"{op} {x} to {y}",
        op,
        {"dtype": y},
        {"x" if op == "dtype_cast" else "grad": normal(x, rows, columns)},
        partial(torch_peers.cast, dtype=y),
        {"ONNX Runtime": partial(other_peers.onnx_cast, dtype=y)},
    )


def pack_scales(columns: int) -> Case:
    scale = {"scale": torch.rand(columns)}
    return Case("trans_quant_param", "trans_quant_param", {}, scale, torch_peers.pack_scales)


def dynamic_rows(rows: int, columns: int) -> Case:
    return Case(
        "dynamic_quant bfloat16 to int8",
        "dynamic_quant",
        {},
        {"x": normal("bfloat16", rows, columns)},
        partial(torch_peers.by_rows, dtype="int8"),
        {"torchao": other_peers.ao_rows},
    )


def dynamic_blocks(rows: int, columns: int, block_rows: int) -> Case:
    whole_blocks = rows % block_rows == 0 and columns % 128 == 0
    return Case(
        f"dynamic_block_quant bfloat16 to {E4M3}, {block_rows} x 128",
        "dynamic_block_quant",
        {"dtype": E4M3, "row_block_size": block_rows},
        {"x": normal("bfloat16", rows, columns)},
        partial(torch_peers.by_blocks, rows=block_rows) if whole_blocks else None,
    )


def dynamic_mx(rows: int, columns: int, y: str) -> Case:
    whole_blocks = columns % 32 == 0
    return Case(
        f"dynamic_mx_quant bfloat16 to {y}",
        "dynamic_mx_quant",
        {"dtype": y},
        {"x": normal("bfloat16", rows, columns)},
        partial(torch_peers.mx, dtype=y) if whole_blocks else None,
        {"torchao": partial(other_peers.ao_mx, dtype=y)} if whole_blocks else {},
    )


def dequantize(rows: int, columns: int) -> Case:
    codes = torch.randint(-128, 128, (rows, columns), dtype=torch.int8)
    return Case(
        "dequantize int8 to bfloat16, per column",
        "dequantize",
        {"dtype": "bfloat16", "axis": 1},
        {"x": codes, "scales": scales_per("column", rows, columns)},
        partial(torch_peers.dequantize, dtype="bfloat16"),
    )


def flat_quant(elements: int, x: str, m: int, n: int, y: str) -> Case:
    def in_float32(tokens: Tensor, p1: Tensor, p2: Tensor) -> Call:
        return lambda: torch_peers.flat_quant(tokens.float(), p1.float(), p2.float(), y)

    return Case(
        f"flat_quant {x} to {y}, {m} x {n}",
        "flat_quant",
        {"dtype": y},
        {
            "x": normal(x, max(elements // (m * n), 1), m, n),
            "kronecker_p1": normal(x, m, m) / m**0.5,
            "kronecker_p2": normal(x, n, n) / n**0.5,
        },
        partial(torch_peers.flat_quant, dtype=y),
        # Few processors multiply float16 matrices natively.
        {"PyTorch, float32": in_float32} if x == "float16" else {},
    )


def cases(rows: int, columns: int) -> Iterator[Case]:
    for y in ("int8", E4M3, "int4", "hifloat8"):
        yield quantize(rows, columns, "bfloat16", y, "column")
    yield quantize(rows, columns, "float32", "int8", "tensor")
    yield quantize(rows, columns, "float16", "int8", "row")
    yield cast(rows, columns, "bfloat16", E4M3)
    yield cast(rows, columns, "float32", "bfloat16")
    yield cast(rows, columns, E4M3, "bfloat16", "dtype_cast_backward")
    yield pack_scales(columns)
    yield dynamic_rows(rows, columns)
    yield dynamic_blocks(rows, columns, 1)
    yield dynamic_blocks(rows, columns, 128)
    yield dynamic_mx(rows, columns, "float4_e2m1")
    yield dequantize(rows, columns)
    yield flat_quant(rows * columns, "bfloat16", 64, 64, "int4")
    yield flat_quant(rows * columns, "bfloat16", 128, 224, "int4")
    yield flat_quant(rows * columns, "bfloat16", 86, 128, "float4_e2m1")
    yield flat_quant(rows * columns, "float16", 64, 64, "int4")
