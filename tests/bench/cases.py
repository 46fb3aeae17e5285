"""The calls that the benchmark times, each with the same work in its peers."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import other_peers
import torch
import torch_peers
from torch import Tensor
from torch_peers import E4M3, E5M2

Call = Callable[[], object]

BF16, F16, F32 = "bfloat16", "float16", "float32"
E2M1, E1M2 = "float4_e2m1", "float4_e1m2"
FOUR_BITS = ("int4", E2M1, E1M2)
FLAT_SIZES = ((64, 64), (64, 80), (64, 112), (86, 128), (112, 128), (128, 224))


class Shape(NamedTuple):
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    attributes: dict[str, object]
    # The main input comes first.
    make_inputs: Callable[[Shape], dict[str, Tensor]]
    # Takes the inputs in order, and is timed both eagerly and compiled.
    in_torch: Callable[..., object] | None = None
    # Each takes the inputs in order, and prepares a call.
    others: dict[str, Callable[..., Call]] = field(default_factory=dict)
    # What the rows and the columns must be multiples of.
    grain: Shape = field(default=Shape(1, 1))

    def takes(self, shape: Shape) -> bool:
        return shape.rows % self.grain.rows == 0 and shape.columns % self.grain.columns == 0


@functools.cache
def _normal_values() -> Tensor:
    return torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))


def tensor(dtype: str, *shape: int) -> Tensor:
    """Random values, or for a dtype that PyTorch lacks, random bytes."""
    values = _normal_values()
    if dtype in FOUR_BITS:
        shape = (*shape[:-1], shape[-1] // 2)
    if not hasattr(torch, dtype) or dtype in FOUR_BITS:
        values = (values * 1000).long().to(torch.uint8)
    elif "int" in dtype:
        values = (values * 32).long().to(getattr(torch, dtype))
    else:
        values = values.to(getattr(torch, dtype))
    count = math.prod(shape)
    return values.repeat(count // len(values) + 1)[:count].reshape(shape)


def scales(*shape: int) -> Tensor:
    return torch.rand(shape) / 64 + 0.02


def carried(dtype: str) -> dict[str, object]:
    return {"input_dtype": dtype} if dtype in (*FOUR_BITS, "hifloat8") else {}


def pairs_for(*dtypes: str) -> Shape:
    return Shape(1, 2 if set(dtypes) & set(FOUR_BITS) else 1)


def channels(x: str, per: str, shape: Shape) -> dict[str, Tensor]:
    rows, columns = shape
    x_shape, scales_shape = {
        "tensor": (shape, (1,)),
        "column": (shape, (columns,)),
        "row": (shape, (rows, 1)),
        "middle axis": ((rows, columns // 8, 8), (1, columns // 8, 1)),
    }[per]
    return {"x": tensor(x, *x_shape), "scales": scales(*scales_shape)}


def quantize(x: str, y: str, per: str = "column") -> Case:
    others: dict[str, Callable[..., Call]] = {}
    if y in ("int8", "uint8", E4M3, E5M2):
        others["ONNX Runtime"] = partial(other_peers.onnx_quantize, dtype=y)
        others["torchao"] = partial(other_peers.ao_quantize, dtype=y)
    return Case(
        f"quantize {x} to {y}, per {per}",
        "quantize",
        {"dtype": y, "axis": 0 if per == "row" else 1},
        partial(channels, x, per),
        partial(torch_peers.quantize, dtype=y) if y in torch_peers.LARGEST else None,
        others,
        Shape(1, 8) if per == "middle axis" else pairs_for(y),
    )


def quantize_with_offsets(rounding: str) -> Case:
    return Case(
        f"quantize {BF16} to int8, multiplied, with zero points, {rounding}",
        "quantize",
        {"dtype": "int8", "div_mode": "false", "round_mode": rounding},
        lambda shape: channels(BF16, "column", shape) | {"zero_points": scales(shape.columns)},
        partial(torch_peers.multiply_add, rounding=getattr(torch, rounding)),
    )


def quantize_nz() -> Case:
    return Case(
        f"quantize {F32} to int4, NZ",
        "quantize",
        {"dtype": "int4", "div_mode": "false", "format": "nz"},
        lambda shape: {
            "x": tensor(F32, 1, shape.columns // 16, shape.rows // 16, 16, 16),
            "scales": scales(shape.columns),
        },
        torch_peers.quantize_nz,
        grain=Shape(16, 64),
    )


def cast(x: str, y: str, op: str = "dtype_cast") -> Case:
    is_native = not carried(x) and not carried(y)
    in_torch = partial(torch_peers.cast, dtype=y) if is_native else None
    if x in ("int4", E2M1):
        in_torch = partial(torch_peers.unpack_and_cast, codes=x, dtype=y)
    if y == E2M1:
        in_torch = partial(torch_peers.widen_and_encode, dtype=y)
    return Case(
        f"{op} {x} to {y}",
        op,
        {"dtype": y} | carried(x),
        lambda shape: {"x" if op == "dtype_cast" else "grad": tensor(x, *shape)},
        in_torch,
        {"ONNX Runtime": partial(other_peers.onnx_cast, dtype=y)} if is_native else {},
        pairs_for(x, y),
    )


def pack_scales() -> Case:
    """Its input is held whole, so it gets the scales of a matrix, not the matrix."""
    return Case(
        "trans_quant_param",
        "trans_quant_param",
        {},
        lambda shape: {"scale": scales(min(shape.columns, 1 << 20))},
        torch_peers.pack_scales,
    )


def dynamic_rows(x: str, y: str, smoothed: bool = False) -> Case:
    return Case(
        f"dynamic_quant {x} to {y}" + (", smoothed" if smoothed else ""),
        "dynamic_quant",
        {"dtype": y},
        lambda shape: (
            {"x": tensor(x, *shape)}
            | ({"smooth_scales": scales(shape.columns)} if smoothed else {})
        ),
        partial(torch_peers.by_rows, dtype=y) if y in torch_peers.LARGEST else None,
        {"torchao": other_peers.ao_rows} if y == "int8" and not smoothed else {},
        pairs_for(y),
    )


def dynamic_blocks(x: str, y: str, block: Shape) -> Case:
    return Case(
        f"dynamic_block_quant {x} to {y}, {block}",
        "dynamic_block_quant",
        {"dtype": y, "row_block_size": block.rows, "col_block_size": block.columns},
        lambda shape: {"x": tensor(x, *shape)},
        partial(torch_peers.by_blocks, rows=block.rows, columns=block.columns, dtype=y),
        grain=block,
    )


def dynamic_mx(x: str, y: str) -> Case:
    in_torchao = y != E1M2 and x != F16
    return Case(
        f"dynamic_mx_quant {x} to {y}",
        "dynamic_mx_quant",
        {"dtype": y},
        lambda shape: {"x": tensor(x, *shape)},
        partial(torch_peers.mx, dtype=y) if y in torch_peers.LARGEST else None,
        {"torchao": partial(other_peers.ao_mx, dtype=y)} if in_torchao else {},
        Shape(1, 32),
    )


def dynamic_mx_mode(y: str, mode: str, attributes: dict[str, object], block: Shape) -> Case:
    return Case(
        f"dynamic_mx_quant {BF16} to {y}, {mode}",
        "dynamic_mx_quant",
        {"dtype": y} | attributes,
        lambda shape: {"x": tensor(BF16, *shape)},
        partial(torch_peers.mx_blocks, rows=block.rows, columns=block.columns, dtype=y),
        grain=block,
    )


def dynamic_columns() -> Case:
    return Case(
        f"dynamic_block_quant {BF16} to int8, per column",
        "dynamic_block_quant",
        {"row_block_size": 1 << 40, "col_block_size": 1},
        lambda shape: {"x": tensor(BF16, *shape)},
        lambda x: torch_peers.by_blocks(x, len(x), 1, "int8"),
    )


def dynamic_groups() -> Case:
    groups = 8
    return Case(
        f"dynamic_quant {BF16} to int8, smoothed in groups",
        "dynamic_quant",
        {},
        lambda shape: {
            "x": tensor(BF16, *shape),
            "smooth_scales": scales(groups, shape.columns),
            "group_index": torch.arange(1, groups + 1) * shape.rows // groups,
        },
        torch_peers.by_groups,
    )


def dynamic_ranges() -> Case:
    return Case(
        f"dynamic_asymmetric_quant {BF16} to int8, per row",
        "dynamic_asymmetric_quant",
        {"col_block_size": 1 << 40, "zero_point_dtype": F32},
        lambda shape: {"x": tensor(BF16, *shape)},
        torch_peers.by_ranges,
    )


def dequantize(x: str, y: str = BF16, per: str = "column") -> Case:
    in_onnx = x in ("int8", "uint8", "int32", E4M3, E5M2)
    return Case(
        f"dequantize {x} to {y}, per {per}",
        "dequantize",
        {"dtype": y, "axis": 0 if per == "row" else 1} | carried(x),
        partial(channels, x, per),
        None if x == "hifloat8" else partial(torch_peers.dequantize, dtype=y, codes=x),
        {"ONNX Runtime": partial(other_peers.onnx_dequantize, dtype=y)} if in_onnx else {},
        pairs_for(x),
    )


def dequantize_blocks(x: str, block: Shape) -> Case:
    return Case(
        f"dequantize {x} to {BF16}, {block}",
        "dequantize",
        {"dtype": BF16, "row_block_size": block.rows, "col_block_size": block.columns} | carried(x),
        lambda shape: {
            "x": tensor(x, *shape),
            "scales": scales(shape.rows // block.rows, shape.columns // block.columns),
        },
        partial(torch_peers.dequantize_blocks, codes=x),
        grain=block,
    )


def dequantize_mx(x: str) -> Case:
    return Case(
        f"dequantize {x} to {BF16}, MX",
        "dequantize",
        {"dtype": BF16, "scales_dtype": "float8_e8m0"} | carried(x),
        lambda shape: {
            "x": tensor(x, *shape),
            "scales": torch.randint(120, 130, (shape.rows, shape.columns // 64, 2)).byte(),
        },
        partial(torch_peers.dequantize_mx, codes=x),
        grain=Shape(1, 64),
    )


def flat_quant(x: str, m: int, n: int, y: str = "int4") -> Case:
    """A few rows become as many tokens, and a large shape about as many elements."""

    def make_inputs(shape: Shape) -> dict[str, Tensor]:
        tokens = shape.rows if shape.rows <= 16 else math.ceil(math.prod(shape) / (m * n))
        return {
            "x": tensor(x, tokens, m, n),
            "kronecker_p1": tensor(x, m, m) / m**0.5,
            "kronecker_p2": tensor(x, n, n) / n**0.5,
        }

    def in_float32(tokens: Tensor, p1: Tensor, p2: Tensor) -> Call:
        return lambda: torch_peers.flat_quant(tokens.float(), p1.float(), p2.float(), y)

    def compiled_in_float32(tokens: Tensor, p1: Tensor, p2: Tensor) -> Call:
        compiled: Call = torch.compile(in_float32(tokens, p1, p2), dynamic=False)
        return compiled

    # Without instructions for 16-bit products, PyTorch's are dozens of times slower than these.
    widened = {"PyTorch, float32": in_float32, "torch.compile, float32": compiled_in_float32}
    is_native = torch_peers.has_products_for(x)
    return Case(
        f"flat_quant {x} to {y}, {m} x {n}",
        "flat_quant",
        {"dtype": y},
        make_inputs,
        partial(torch_peers.flat_quant, dtype=y) if is_native else None,
        {} if is_native else widened,
    )


def common_cases() -> list[Case]:
    """The most used call of each kind."""
    return [
        quantize(BF16, "int8"),
        cast(BF16, E4M3),
        dynamic_rows(BF16, "int8"),
        dynamic_blocks(BF16, E4M3, Shape(1, 128)),
        dynamic_mx(BF16, E2M1),
        dequantize("int8"),
    ]


def all_cases() -> list[Case]:
    """Each dtype and each layout, changed one at a time from a common call."""
    outputs = ("int8", "int4", E4M3, E5M2, "hifloat8")
    narrow = (E4M3, E5M2, "hifloat8", E2M1, E1M2, "int8", "int4")
    return [
        *(quantize(BF16, y) for y in (*outputs, "uint8", "int32")),
        *(quantize(x, "int8") for x in (F16, F32)),
        *(quantize(BF16, "int8", per) for per in ("row", "middle axis")),
        quantize(F32, "int8", "tensor"),
        *(quantize_with_offsets(rounding) for rounding in ("round", "floor")),
        quantize_nz(),
        *(cast(BF16, y) for y in narrow),
        *(cast(x, BF16) for x in narrow),
        *(cast(x, y) for x, y in ((F32, BF16), (F32, F16), (F32, E4M3), (F16, BF16))),
        *(cast(x, y) for x, y in ((F16, F32), ("float64", F32), ("int64", "int32"))),
        cast(BF16, F32, "dtype_cast_backward"),
        pack_scales(),
        *(dynamic_rows(BF16, y) for y in outputs),
        *(dynamic_rows(x, "int8") for x in (F16, F32)),
        dynamic_rows(BF16, "int8", smoothed=True),
        *(dynamic_blocks(BF16, E4M3, block) for block in (Shape(1, 128), Shape(128, 128))),
        *(dynamic_blocks(BF16, "int4", block) for block in (Shape(1, 128), Shape(1, 32))),
        *(dynamic_mx(BF16, y) for y in (E2M1, E1M2, E4M3, E5M2)),
        *(dynamic_mx(x, E2M1) for x in (F16, F32)),
        dynamic_mx_mode(E2M1, "ties away", {"round_mode": "round"}, Shape(1, 32)),
        dynamic_mx_mode(E2M1, "floor", {"round_mode": "floor"}, Shape(1, 32)),
        dynamic_mx_mode(E4M3, "1 x 128", {"block_size": 128}, Shape(1, 128)),
        dynamic_mx_mode(E4M3, "32 x 1", {"axis": 0}, Shape(32, 1)),
        dynamic_mx_mode(E4M3, "32 x 32", {"row_block_size": 32}, Shape(32, 32)),
        dynamic_columns(),
        dynamic_groups(),
        dynamic_ranges(),
        *(dequantize(x) for x in (*outputs, "uint8", "int32")),
        dequantize("int8", F32, "row"),
        dequantize("int8", F16, "tensor"),
        dequantize_blocks(E4M3, Shape(128, 128)),
        dequantize_blocks("int4", Shape(1, 128)),
        *(dequantize_mx(x) for x in (E2M1, E4M3)),
        *(flat_quant(x, m, n) for x in (BF16, F16) for m, n in FLAT_SIZES),
        flat_quant(BF16, 86, 128, E2M1),
    ]
