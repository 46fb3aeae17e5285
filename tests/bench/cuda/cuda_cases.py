"""The calls that the CUDA benchmark times, each with the same work in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch_peers
from torch import Tensor
from torch_peers import E4M3

Spec = tuple[str, tuple[int, ...]]
Peer = Callable[..., Tensor | tuple[Tensor, Tensor]]

ROWS, COLUMNS = 32768, 8192


@dataclass(frozen=True)
class Case:
    name: str
    call: str  # The operator and its attributes.
    inputs: dict[str, Spec]
    peer: Peer | None = None  # Takes the inputs in order.

    def request(self) -> str:
        """The call as cuda_timer reads it."""
        specs = (f"{n}={t}:{'x'.join(map(str, s))}" for n, (t, s) in self.inputs.items())
        return " ".join([self.call, *specs])


def matrix(dtype: str = "bfloat16", columns: int = COLUMNS) -> dict[str, Spec]:
    return {"x": (dtype, (ROWS * COLUMNS // columns, columns))}


SCALES = {"tensor": (1,), "column": (COLUMNS,), "row": (ROWS, 1)}


def quantize_case(x: str, y: str, per: str) -> Case:
    return Case(
        f"quantize {x} to {y}, per {per}",
        f"quantize dtype={y} axis={0 if per == 'row' else 1}",
        matrix(x) | {"scales": ("float32", SCALES[per])},
        partial(torch_peers.quantize, dtype=y) if y in torch_peers.LARGEST else None,
    )


def cast_case(x: str, y: str) -> Case:
    peer = partial(torch_peers.cast, dtype=y)
    return Case(f"dtype_cast {x} to {y}", f"dtype_cast dtype={y}", matrix(x), peer)


def rows_case(y: str, columns: int, smooth: bool = False) -> Case:
    factors: dict[str, Spec] = {"smooth_scales": ("float32", (columns,))} if smooth else {}
    return Case(
        f"dynamic_quant to {y}, rows of {columns}" + (", smoothed" if smooth else ""),
        f"dynamic_quant dtype={y}",
        matrix(columns=columns) | factors,
        partial(torch_peers.by_rows, dtype=y),
    )


def blocks_case(rows: int) -> Case:
    return Case(
        f"dynamic_block_quant to {E4M3}, {rows} x 128",
        f"dynamic_block_quant dtype={E4M3} row_block_size={rows}",
        matrix(),
        partial(torch_peers.by_blocks, rows=rows),
    )


def mx_case(y: str) -> Case:
    peer = partial(torch_peers.mx, dtype=y)
    return Case(f"dynamic_mx_quant to {y}", f"dynamic_mx_quant dtype={y}", matrix(), peer)


def dequantize_case(y: str, per: str) -> Case:
    return Case(
        f"dequantize int8 to {y}, per {per}",
        f"dequantize dtype={y} axis={0 if per == 'row' else 1}",
        matrix("int8") | {"scales": ("float32", SCALES[per])},
        partial(torch_peers.dequantize, dtype=y),
    )


def flat_case(tokens: int, m: int, n: int, y: str = "int4") -> Case:
    shapes = {"x": (tokens, m, n), "kronecker_p1": (m, m), "kronecker_p2": (n, n)}
    return Case(
        f"flat_quant to {y}, {tokens} x {m} x {n}",
        f"flat_quant dtype={y}",
        {name: ("bfloat16", shape) for name, shape in shapes.items()},
        partial(torch_peers.flat_quant, dtype=y),
    )


def int8_layer(x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor) -> Tensor:
    return (torch._int_mm(x1, x2.T) * scale * pertoken_scale[:, None]).bfloat16()


def float8_layer(x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor) -> Tensor:
    scales = pertoken_scale[:, None], scale[None]
    return torch._scaled_mm(x1, x2.T, *scales, out_dtype=torch.bfloat16)


def matmul_case(codes: str, tokens: int, k: int = 4096, n: int = 14336) -> Case:
    return Case(
        f"quant_matmul of {codes}, {tokens} x {k} x {n}",
        "quant_matmul dtype=bfloat16 transpose_x2=true",
        {
            "x1": (codes, (tokens, k)),
            "x2": (codes, (n, k)),
            "scale": ("float32", (n,)),
            "pertoken_scale": ("float32", (tokens,)),
        },
        int8_layer if codes == "int8" else float8_layer,
    )


ON_DEVICE = [
    quantize_case("float32", "int8", "tensor"),
    quantize_case("bfloat16", "int8", "column"),
    quantize_case("float16", "int8", "row"),
    quantize_case("bfloat16", E4M3, "column"),
    quantize_case("bfloat16", "int4", "column"),
    quantize_case("bfloat16", "hifloat8", "column"),
    cast_case("bfloat16", E4M3),
    cast_case("float32", "bfloat16"),
    cast_case("bfloat16", "float32"),
    cast_case("float32", "float64"),
    rows_case("int8", 4096),
    rows_case("int8", 4096, smooth=True),
    rows_case("int4", 7168),
    rows_case(E4M3, 28672),
    blocks_case(1),
    blocks_case(128),
    mx_case(E4M3),
    mx_case("float4_e2m1"),
    dequantize_case("bfloat16", "column"),
    dequantize_case("float32", "row"),
    Case(
        f"dequantize {E4M3} to bfloat16, 128 x 128",
        "dequantize dtype=bfloat16 row_block_size=128",
        matrix(E4M3) | {"scales": ("float32", (ROWS // 128, COLUMNS // 128))},
        torch_peers.dequantize_blocks,
    ),
    Case(
        "dequantize float4_e2m1 to bfloat16, MX",
        "dequantize dtype=bfloat16",
        matrix("float4_e2m1") | {"scales": ("float8_e8m0", (ROWS, COLUMNS // 64, 2))},
    ),
    *(
        flat_case(tokens, m, n)
        for tokens in (2048, 131072)
        for m, n in ((64, 64), (64, 128), (86, 128), (112, 128))
    ),
    flat_case(16384, 64, 128, "float4_e2m1"),
    # Long, ragged and padded shapes, and the general FlatQuant kernel.
    rows_case("int8", 65536),
    rows_case("int8", 4097),
    flat_case(16384, 64, 80),
    flat_case(16384, 64, 112),
    flat_case(2048, 128, 224),
    Case(
        "dynamic_mx_quant to float4_e2m1, ties away", "dynamic_mx_quant round_mode=round", matrix()
    ),
    # torch._int_mm takes no fewer than 17 tokens.
    *(matmul_case(codes, tokens) for codes in ("int8", E4M3) for tokens in (32, 512, 4096)),
]

FROM_HOST = [
    quantize_case("bfloat16", "int8", "column"),
    rows_case("int8", 4096),
    mx_case("float4_e2m1"),
    flat_case(65536, 64, 64),
]
