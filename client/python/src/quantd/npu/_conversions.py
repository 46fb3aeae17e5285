"""The calls that quantize with given scales, cast, pack and dequantize."""

from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from quantd._environment import operators
from quantd._errors import invalid
from quantd.npu._dtypes import DType, as_torch_npu, in_words, name_of, only


class Format(IntEnum):
    ND = 2
    FRACTAL_NZ = 29


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: DType,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    name = name_of("dtype", dtype)
    if not div_mode:
        # In this mode torch_npu reads every axis from -1 up as the last one.
        name, axis = in_words(name), min(axis, -1)
    return operators().quantize(
        input, scales, zero_points, dtype=name, axis=axis, div_mode=div_mode, check_finite=False
    )


class _Cast(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: str, input_dtype: str) -> Tensor:
        ctx.input_dtype = x.dtype
        return as_torch_npu(operators().dtype_cast(x, dtype=dtype, input_dtype=input_dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        # The backward is a cast too, so it has a gradient of its own.
        return npu_dtype_cast(grad, ctx.input_dtype), None, None


def npu_dtype_cast(input: Tensor, dtype: DType, input_dtype: DType | None = None) -> Tensor:
    read_as = name_of("input_dtype", input.dtype if input_dtype is None else input_dtype)
    return _Cast.apply(input, name_of("dtype", dtype), read_as)


def npu_dtype_cast_backward(
    grad: Tensor, dtype: DType, grad_dtype: DType | None = None, input_dtype: DType | None = None
) -> Tensor:
    return npu_dtype_cast(grad, dtype if input_dtype is None else input_dtype, grad_dtype)


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    only("inner_k_tiles", inner_k_tiles, 0)
    if weight.dtype not in (torch.int32, torch.float32) or weight.dim() not in (2, 3):
        shown = f"{weight.dtype} {list(weight.shape)}"
        raise invalid(f"weight is {shown}; give int32 or float32, as [K, N] or [E, K, N]")
    if weight.shape[-1] % 8:
        raise invalid(f"weight is {weight.shape[-1]} wide; give a multiple of 8")
    cast = operators().dtype_cast
    if weight.dtype == torch.int32:
        return cast(weight, dtype="int4x8")
    # torch_npu looks up the top ten bits, and gives the code 0 to those that E2M1 lacks.
    top = (weight.detach().view(torch.int32) & -(1 << 22)).view(torch.float32)
    is_held = cast(cast(top, dtype="float4_e2m1"), dtype="float32") == top
    return cast(top.where(is_held, 0), dtype="float4_e2m1").view(torch.uint8).view(torch.float32)


def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: DType | None = None,
    src_dtype: DType | None = None,
) -> Tensor:
    carried = {torch.uint8: "hifloat8", torch.int32: "int4x8"}.get(x.dtype)
    held = carried or name_of("x", x.dtype)
    named = held if src_dtype is None else name_of("src_dtype", src_dtype)
    if held != ("int4x8" if named in ("int4", "quint4x2") else named):
        raise invalid(f"src_dtype is {named}, but {x.dtype} holds {held} here; leave it out")
    zero_points = None
    if offset is not None:
        zero_points = -offset
        if 1 in (scale.numel(), offset.numel()):
            scale, zero_points = torch.broadcast_tensors(scale, zero_points)
    return operators().dequantize(
        x,
        scale,
        zero_points,
        dtype="float16" if dst_dtype is None else name_of("dst_dtype", dst_dtype),
        input_dtype=carried,
        axis=-1 if scale.numel() > 1 else None,
    )


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    return operators().trans_quant_param(scale, offset, round_mode=round_mode, check_finite=False)


def npu_format_cast_(
    input: Tensor,
    acl_format: int,
    customize_dtype: DType | None = None,
    input_dtype: DType | None = None,
) -> Tensor:
    """A format changes only how an NPU stores a tensor, which no call can see."""
    only("acl_format", acl_format, Format.FRACTAL_NZ, Format.ND)
    for argument, dtype in ("customize_dtype", customize_dtype), ("input_dtype", input_dtype):
        if dtype is not None:
            name_of(argument, dtype)
    return input


def npu_format_cast(
    input: Tensor,
    acl_format: int,
    customize_dtype: DType | None = None,
    input_dtype: DType | None = None,
) -> Tensor:
    return npu_format_cast_(input, acl_format, customize_dtype, input_dtype).clone()
