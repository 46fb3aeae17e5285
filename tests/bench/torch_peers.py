"""The operators in PyTorch.

They are written for speed: none handles NaN, and FlatQuant keeps u in 16 bits.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
LARGEST = {
    "int8": 127.0,
    "uint8": 255.0,
    "int32": 2.0**31 - 128,
    "int4": 7.0,
    E4M3: 448.0,
    E5M2: 57344.0,
    "float4_e2m1": 6.0,
}


def has_products_for(dtype: str) -> bool:
    """Whether PyTorch multiplies matrices of a 16-bit dtype with instructions made for it."""
    has = torch.cpu._is_avx512_bf16_supported if dtype == "bfloat16" else None
    has = has or torch.cpu._is_amx_fp16_supported
    return bool(has() and torch.backends.cpu.get_cpu_capability() != "AVX2")


def pack(codes: Tensor) -> Tensor:
    if codes.is_cuda:
        pairs = codes.unflatten(-1, (-1, 2))
        return (pairs[..., 0] & 15) | (pairs[..., 1] << 4)
    # The CPU's compiler does not vectorize a stride.
    words = codes.view(torch.int16).int()
    return ((words & 15) | (words >> 4 & 0xF0)).to(torch.uint8)


def encode(v: Tensor, dtype: str) -> Tensor:
    largest = LARGEST[dtype]
    if dtype in (E4M3, E5M2):
        return cast(v.clamp(-largest, largest), dtype)
    if dtype == "float4_e2m1":
        m = v.abs()
        code = torch.minimum(torch.minimum(2 * m, m + 2), m / 2 + 4).round().clamp(max=7)
        return pack(torch.where(v < 0, code + 8, code).to(torch.uint8))
    codes = v.round().clamp(0 if dtype == "uint8" else -largest - 1, largest)
    return pack(codes.to(torch.int8)) if dtype == "int4" else cast(codes, dtype)


def decode(x: Tensor, codes: str) -> Tensor:
    if codes not in ("int4", "float4_e2m1"):
        return x.float()
    wide = x.int()
    nibbles = ((wide & 15) | (wide << 4 & 0xF00)).short().view(torch.uint8).int()
    if codes == "int4":
        return ((nibbles ^ 8) - 8).float()
    m = (nibbles & 7).float()
    value = torch.maximum(torch.maximum(m / 2, m - 2), 2 * m - 8)
    return torch.where(nibbles > 7, -value, value)


def quantize(x: Tensor, scales: Tensor, dtype: str) -> Tensor:
    return encode(x.float() / scales, dtype)


def multiply_add(
    x: Tensor, scales: Tensor, zero_points: Tensor, rounding: Callable[[Tensor], Tensor]
) -> Tensor:
    return rounding(x.float() * scales + zero_points).clamp(-128, 127).to(torch.int8)


def quantize_nz(x: Tensor, scales: Tensor) -> Tensor:
    strips = (x.view(-1, 4, x.shape[2] * 16, 16) * scales.view(-1, 4, 1, 16)).transpose(1, 2)
    return encode(strips.flatten(2), "int4")


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype))


def widen_and_encode(x: Tensor, dtype: str) -> Tensor:
    return encode(x.float(), dtype)


def unpack_and_cast(x: Tensor, codes: str, dtype: str) -> Tensor:
    return cast(decode(x, codes), dtype)


def by_rows(x: Tensor, smooth: Tensor | None = None, *, dtype: str) -> tuple[Tensor, Tensor]:
    v = x.float() if smooth is None else x.float() * smooth
    scale = v.abs().amax(-1, keepdim=True) / LARGEST[dtype]
    return encode(v / scale, dtype), scale


def by_blocks(x: Tensor, rows: int, columns: int = 128, dtype: str = E4M3) -> tuple[Tensor, Tensor]:
    v = x.float().view(-1, rows, x.shape[1] // columns, columns)
    scale = v.abs().amax((1, 3), keepdim=True) / LARGEST[dtype]
    return encode(v / scale, dtype), scale


def by_groups(x: Tensor, smooth: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    groups = torch.searchsorted(ends, torch.arange(len(x)), right=True)
    return by_rows(x, smooth[groups], dtype="int8")


def by_ranges(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    v = x.float()
    high = v.amax(-1, keepdim=True)
    scale = (high - v.amin(-1, keepdim=True)) / 255
    offset = 127 - high / scale
    return encode(v / scale + offset, "int8"), scale, offset


def mx(x: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    return _mx(x.float().view(-1, 32), (-1,), dtype)


def mx_blocks(x: Tensor, rows: int, columns: int, dtype: str) -> tuple[Tensor, Tensor]:
    """Its ties go to even, whatever the case asks of Quantd."""
    return _mx(x.float().view(-1, rows, x.shape[1] // columns, columns), (1, 3), dtype)


def _mx(v: Tensor, block: tuple[int, ...], dtype: str) -> tuple[Tensor, Tensor]:
    exponent = v.abs().amax(block, keepdim=True).view(torch.int32) >> 23
    code = (exponent - int(math.log2(LARGEST[dtype]))).clamp(min=0)
    return encode(v * ((254 - code) << 23).view(torch.float32), dtype), code.to(torch.uint8)


def dequantize(x: Tensor, scales: Tensor, dtype: str, codes: str = "") -> Tensor:
    return cast(decode(x, codes) * scales, dtype)


def dequantize_blocks(x: Tensor, scales: Tensor, codes: str = "") -> Tensor:
    blocks = x.view(scales.shape[0], x.shape[0] // scales.shape[0], scales.shape[1], -1)
    return dequantize(blocks, scales[:, None, :, None], "bfloat16", codes)


def dequantize_mx(x: Tensor, scales: Tensor, codes: str) -> Tensor:
    factors = (scales.view(-1, 1).int() << 23).view(torch.float32)
    return dequantize(x.view(len(factors), -1), factors, "bfloat16", codes)


def flat_quant(x: Tensor, p1: Tensor, p2: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    u = (p1 @ (x @ p2)).flatten(1)
    return by_rows(u, dtype=dtype) if dtype == "int4" else mx(u, dtype)


def pack_scales(scale: Tensor) -> Tensor:
    return (scale.view(torch.int32).long() & 0xFFFFE000) | 1 << 46
