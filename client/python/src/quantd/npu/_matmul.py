"""The quantized matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quantd._environment import operators
from quantd._errors import invalid
from quantd.npu._conversions import npu_trans_quant_param
from quantd.npu._dtypes import FLOAT4, DType, in_words, name_of

# What the dtypes that are wider than a byte carry.
_CARRIED = {torch.int32: "int4x8", torch.float32: "float4_e2m1fn_x2"}
_PACKED_SCALE_BITS = -(1 << 13)


def _is_transposed(x: Tensor) -> bool:
    """Such a view is read as it lies, so 4-bit codes are then packed down its columns."""
    if x.dim() < 2 or x.shape[-2:] == (1, 1):
        return False
    return bool(x.stride(-2) == 1 and x.stride(-1) == x.shape[-2])


def _held(argument: str, x: Tensor, dtype: DType | None) -> tuple[Tensor, str | None]:
    """Gives `x` in a carrier with the name of what it holds, or as it is with None."""
    name = _CARRIED.get(x.dtype) if dtype is None else name_of(f"{argument}_dtype", dtype)
    if x.dtype == torch.float4_e2m1fn_x2:
        name = name or FLOAT4[0]
    if name is None or x.dtype == torch.int32:
        return x, name and in_words(name)
    return x.contiguous().view(torch.uint8), name


def _scales(argument: str, x: Tensor | None, dtype: DType | None) -> Tensor | None:
    if x is None:
        return None
    name = name_of(argument, x.dtype if dtype is None else dtype)
    if name == "float8_e8m0fnu" and x.element_size() == 1:
        return x.view(torch.float8_e8m0fnu)
    if name != name_of(argument, x.dtype):
        raise invalid(f"{argument}_dtype is {name}, but {argument} is {x.dtype}; leave it out")
    return x.view(torch.int64) if name == "uint64" else x


def _broadcast(
    batch: Sequence[int], codes: Tensor, scales: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    own = codes.dim() - 2
    if scales is not None and scales.dim() >= codes.dim():
        scales = scales.expand(*batch, *scales.shape[own:])
    return codes.expand(*batch, *codes.shape[own:]), scales


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    ops = operators()
    dtype = "int8" if output_dtype is None else name_of("output_dtype", output_dtype)
    if y_scale is not None and (bias is not None or y_scale.element_size() != 8):
        raise invalid("y_scale takes the words of npu_trans_quant_param, and no bias")
    if x1.dtype == torch.int8 and x2.dtype == torch.int32:
        raise invalid(
            "x1 is int8 and x2 is int32, which is torch_npu's W4A8 with a correction in offset, "
            "and is not offered; call quantd.quant_matmul with x2_dtype='int4x8'"
        )
    if offset is not None and offset.dim() > 1:
        raise invalid("offset has a row for each group of the weight, which is not offered")
    if group_sizes and len(group_sizes) != 3:
        raise invalid(f"group_sizes is {list(group_sizes)}; give those of M, N and K")
    group_m, group_n, group_k = group_sizes or (0, 0, 0)

    scales = _scales("scale", scale, scale_dtype)
    pertoken_scale = _scales("pertoken_scale", pertoken_scale, pertoken_scale_dtype)
    keeps_floats = dtype == "bfloat16" and x1_dtype is None and not x1.is_floating_point()
    if dtype == "int32":
        scales = None  # The call cannot leave it out.
    elif scale.dtype == torch.float32 and pertoken_scale is None and not keeps_floats:
        # torch_npu packs these, which cuts the scale to 19 bits and rounds the offset.
        packed, offset = (offset, None) if dtype == "int8" else (None, offset)
        scales = npu_trans_quant_param(scale, packed)

    transposed = _is_transposed(x2)
    if transposed and scales is not None and scales.dim() >= 2:
        is_paired = scales.dtype == torch.float8_e8m0fnu and scales.dim() > 2
        scales = scales.transpose(-3, -2) if is_paired else scales.mT
    x2, x2_codes = _held("x2", x2.mT if transposed else x2, x2_dtype)

    by_columns = _is_transposed(x1)
    x1, x1_codes = _held("x1", x1.mT if by_columns else x1, x1_dtype)
    if by_columns and x1_codes in ("int4x8", *FLOAT4):
        values = ops.dtype_cast(x1, dtype="float16", input_dtype=x1_codes)
        x1, x1_codes = _held("x1", ops.dtype_cast(values.mT, dtype=x1_codes), x1_dtype)
    elif by_columns:
        x1 = x1.mT

    if x2.dim() > 2:
        batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
        x1, pertoken_scale = _broadcast(batch, x1, pertoken_scale)
        x2, scales = _broadcast(batch, x2, scales)
    y = ops.quant_matmul(
        x1,
        x2,
        scales,
        offset,
        pertoken_scale,
        bias,
        dtype=dtype if y_scale is None else "float32",
        transpose_x2=transposed,
        group_m=group_m,
        group_n=group_n,
        group_k=group_k,
        x1_dtype=x1_codes,
        x2_dtype=x2_codes,
    )
    if y_scale is None:
        return y
    factors = (y_scale.view(torch.int64).int() & _PACKED_SCALE_BITS).view(torch.float32)
    return ops.dtype_cast(y * factors, dtype=dtype)
