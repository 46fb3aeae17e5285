"""The operators in PyTorch.

They are written for speed: none handles NaN, and FlatQuant keeps u in 16 bits.
"""

import torch
from torch import Tensor

E4M3 = "float8_e4m3fn"
LARGEST = {"int8": 127.0, "int4": 7.0, E4M3: 448.0, "float4_e2m1": 6.0}


def pack(codes: Tensor) -> Tensor:
    pairs = codes.unflatten(-1, (-1, 2))
    return (pairs[..., 0] & 15) | (pairs[..., 1] << 4)


def encode(v: Tensor, dtype: str) -> Tensor:
    if dtype == E4M3:
        return v.clamp(-448, 448).to(torch.float8_e4m3fn)
    if dtype == "float4_e2m1":
        m = v.abs()
        code = torch.minimum(torch.minimum(2 * m, m + 2), m / 2 + 4).round().clamp(max=7)
        return pack(torch.where(v < 0, code + 8, code).to(torch.uint8))
    codes = v.round().clamp(-LARGEST[dtype] - 1, LARGEST[dtype]).to(torch.int8)
    return pack(codes) if dtype == "int4" else codes


def quantize(x: Tensor, scales: Tensor, dtype: str) -> Tensor:
    return encode(x.float() / scales, dtype)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype))


def by_rows(x: Tensor, smooth: Tensor | None = None, *, dtype: str) -> tuple[Tensor, Tensor]:
    v = x.float() if smooth is None else x.float() * smooth
    scale = v.abs().amax(-1, keepdim=True) / LARGEST[dtype]
    return encode(v / scale, dtype), scale


def by_blocks(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    v = x.float().view(-1, rows, x.shape[1] // 128, 128)
    scale = v.abs().amax((1, 3), keepdim=True) / LARGEST[E4M3]
    return encode(v / scale, E4M3), scale


def mx(x: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    v = x.float().view(-1, 32)
    exponent = v.abs().amax(-1, keepdim=True).view(torch.int32) >> 23
    code = (exponent - (8 if dtype == E4M3 else 2)).clamp(min=0)
    return encode(v * ((254 - code) << 23).view(torch.float32), dtype), code.to(torch.uint8)


def dequantize(x: Tensor, scales: Tensor, dtype: str) -> Tensor:
    return cast(x.float() * scales, dtype)


def dequantize_blocks(x: Tensor, scales: Tensor) -> Tensor:
    return dequantize(x.view(len(scales), 128, -1, 128), scales[:, None, :, None], "bfloat16")


def flat_quant(x: Tensor, p1: Tensor, p2: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    u = (p1 @ (x @ p2)).flatten(1)
    return by_rows(u, dtype=dtype) if dtype == "int4" else mx(u, dtype)


def pack_scales(scale: Tensor) -> Tensor:
    return (scale.view(torch.int32).long() & 0xFFFFE000) | 1 << 46
