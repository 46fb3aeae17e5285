"""torch_npu's quantization calls, on any machine: `import quantd.npu as torch_npu`.

They keep torch_npu's argument order, defaults, quirks, and returned shapes and dtypes.
"""

import re
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from quantd._environment import operators
from quantd._errors import invalid

# torch_npu's dtypes are 256 plus CANN's numbers.
int4 = 285
hifloat8 = 290
float8_e5m2 = 291
float8_e4m3fn = 292
float8_e8m0fnu = 293
float4_e2m1fn_x2 = 296
float4_e1m2fn_x2 = 297

DType: TypeAlias = torch.dtype | int

# Below 256 are the numbers of torch's own dtypes, which torch_npu takes too.
_NAMES = {
    **dict(
        enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
    ),
    9: "complex64",
    **dict(enumerate(["bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2"], start=11)),
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    int4: "int4",
    hifloat8: "hifloat8",
    float8_e5m2: "float8_e5m2",
    float8_e4m3fn: "float8_e4m3fn",
    float8_e8m0fnu: "float8_e8m0fnu",
    float4_e2m1fn_x2: "float4_e2m1fn_x2",
    float4_e1m2fn_x2: "float4_e1m2fn_x2",
}
_FLOAT4 = "float4_e2m1fn_x2", "float4_e1m2fn_x2"
_LARGEST_FP8 = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}


def _name(argument: str, dtype: DType) -> str:
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    if dtype not in _NAMES:
        raise invalid(f"{argument} is {dtype!r}; give a torch dtype, or one of quantd.npu's")
    return _NAMES[dtype]


def _in_words(name: str) -> str:
    """Where torch_npu writes int4, it returns int32 words."""
    return "int4x8" if name in ("int4", "int32") else name


def _as_torch_npu(result: Tensor) -> Tensor:
    """torch_npu holds these formats in uint8."""
    in_bytes = result.dtype in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    return result.view(torch.uint8) if in_bytes else result


def _only(argument: str, value: object, *offered: object) -> None:
    if not any(
        value is choice or (not isinstance(value, Tensor) and value == choice) for choice in offered
    ):
        shown = "a tensor" if isinstance(value, Tensor) else repr(value)
        raise invalid(f"{argument} is {shown}, which is not offered yet; use {offered[0]!r}")


def _hifloat8_limit(dtype: str, dst_type_max: float) -> float:
    if dtype != "hifloat8" and dst_type_max != 0:
        raise invalid(f"dst_type_max is {dst_type_max}, which torch_npu ignores for {dtype}; use 0")
    return dst_type_max


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: DType,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    name = _name("dtype", dtype)
    if not div_mode:
        # In this mode torch_npu reads every axis from -1 up as the last one.
        name, axis = _in_words(name), min(axis, -1)
    return operators().quantize(
        input, scales, zero_points, dtype=name, axis=axis, div_mode=div_mode
    )


class _Cast(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: str, input_dtype: str) -> Tensor:
        ctx.input_dtype = x.dtype
        return _as_torch_npu(operators().dtype_cast(x, dtype=dtype, input_dtype=input_dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        # The backward is a cast too, so it has a gradient of its own.
        return npu_dtype_cast(grad, ctx.input_dtype), None, None


def npu_dtype_cast(input: Tensor, dtype: DType, input_dtype: DType | None = None) -> Tensor:
    read_as = _name("input_dtype", input.dtype if input_dtype is None else input_dtype)
    return _Cast.apply(input, _name("dtype", dtype), read_as)


def npu_dtype_cast_backward(
    grad: Tensor, dtype: DType, grad_dtype: DType | None = None, input_dtype: DType | None = None
) -> Tensor:
    return npu_dtype_cast(grad, dtype if input_dtype is None else input_dtype, grad_dtype)


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    _only("inner_k_tiles", inner_k_tiles, 0)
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
    held = carried or _name("x", x.dtype)
    named = held if src_dtype is None else _name("src_dtype", src_dtype)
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
        dtype="float16" if dst_dtype is None else _name("dst_dtype", dst_dtype),
        input_dtype=carried,
        axis=-1 if scale.numel() > 1 else None,
    )


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    return operators().trans_quant_param(scale, offset, round_mode=round_mode)


def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None = None,
    dst_dtype: DType | None = None,
    dst_type_max: float | None = None,
) -> tuple[Tensor, Tensor]:
    dtype = _in_words("int4" if dst_dtype is None else _name("dst_dtype", dst_dtype))
    y, scale = operators().flat_quant(
        x, kronecker_p1, kronecker_p2, dtype=dtype, clip_ratio=clip_ratio, dst_type_max=dst_type_max
    )
    return _as_torch_npu(y), _as_torch_npu(scale)


def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    _only("group_index", group_index, None)
    _only("quant_mode", quant_mode, "pertoken")
    dtype = "int8" if dst_type is None else _in_words(_name("dst_type", dst_type))
    limit = _hifloat8_limit(dtype, dst_type_max)
    return operators().dynamic_quant(input, smooth_scales, dtype=dtype, dst_type_max=limit)


def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: DType = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    dtype = _name("dst_type", dst_type)
    _only("min_scale", min_scale, 0.0)
    _only("round_mode", round_mode, "round" if dtype == "hifloat8" else "rint")
    return operators().dynamic_block_quant(
        x,
        dtype=dtype,
        dst_type_max=_hifloat8_limit(dtype, dst_type_max),
        row_block_size=row_block_size,
        col_block_size=col_block_size,
    )


def _mx_limit(x: Tensor, dtype: str, scale_alg: int | None, dst_type_max: float) -> float:
    """Restates one of Ascend's three rules for scales as Quantd's dst_type_max."""
    if scale_alg == 2 and dtype == "float4_e2m1fn_x2":
        limit = dst_type_max or 6.0
        # With these two limits, Ascend first rounds a float16 amax to bfloat16. So an amax that is
        # up to half a bfloat16 step larger still counts as the limit.
        return limit + 2**-6 if x.dtype == torch.float16 and limit in (6, 7) else limit
    _only("dst_type_max", dst_type_max, 0.0)
    if scale_alg == 1 and dtype in _LARGEST_FP8:
        return _LARGEST_FP8[dtype]
    _only("scale_alg", scale_alg, 0, None)
    return 0.0


def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DType = float4_e2m1fn_x2,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    dtype = _name("dst_type", dst_type)
    _only("axis", axis, -1, input.dim() - 1)
    _only("round_mode", round_mode, "rint")
    _only("block_size", block_size, 32)
    _only("max_low_bound", max_low_bound, 0.0)
    limit = _mx_limit(input, dtype, scale_alg, dst_type_max)
    y, scale = operators().dynamic_mx_quant(input, dtype=dtype, dst_type_max=limit)
    return _as_torch_npu(y), _as_torch_npu(scale)


def npu_anti_mx_quant(
    x: Tensor,
    mxscale: Tensor,
    *,
    axis: int | None = -1,
    dst_type: DType | None = torch.bfloat16,
    src_type: DType | None = float8_e4m3fn,
) -> Tensor:
    _only("axis", axis, -1, x.dim() - 1, None)
    codes = _name("src_type", float4_e2m1fn_x2 if src_type is None else src_type)
    carrier = "uint8" if codes in _FLOAT4 else codes
    if _name("x", x.dtype) != carrier:
        raise invalid(f"src_type is {codes}, but x is {x.dtype}; give x as {carrier}")
    return operators().dequantize(
        x,
        mxscale.view(torch.float8_e8m0fnu) if mxscale.dtype == torch.uint8 else mxscale,
        dtype="bfloat16" if dst_type is None else _name("dst_type", dst_type),
        input_dtype=codes if codes in _FLOAT4 else None,
    )


def __getattr__(name: str) -> NoReturn:
    if re.fullmatch(r"npu_\w*(rms_norm|swiglu)\w*_quant\w*", name):
        raise AttributeError(
            f"{name} is not offered: Quantd has no quantizer that is fused with a norm or with "
            "SwiGLU; compute that first, and then call npu_quantize or npu_dynamic_quant"
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
