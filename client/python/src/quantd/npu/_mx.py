"""The calls for microscaling (MX) blocks, whose scales are powers of two."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from quantd._environment import operators
from quantd._errors import invalid
from quantd.npu._dtypes import (
    FLOAT4,
    DType,
    as_torch_npu,
    float4_e2m1fn_x2,
    float8_e4m3fn,
    name_of,
    only,
)
from quantd.npu._groups import group_of_each_row

_BLOCK = 32
_PAIR = 2 * _BLOCK
_LARGEST_FP8 = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}


def _mx_limit(x: Tensor, dtype: str, scale_alg: int | None, dst_type_max: float) -> float:
    """Restates one of Ascend's three rules for scales as Quantd's dst_type_max."""
    if scale_alg == 2 and dtype == "float4_e2m1fn_x2":
        limit = dst_type_max or 6.0
        # With these two limits, Ascend first rounds a float16 amax to bfloat16. So an amax that is
        # up to half a bfloat16 step larger still counts as the limit.
        return limit + 2**-6 if x.dtype == torch.float16 and limit in (6, 7) else limit
    if scale_alg == 2 and dtype == "float4_e1m2fn_x2":
        return dst_type_max or 1.75
    only("dst_type_max", dst_type_max, 0.0)
    if scale_alg == 1 and dtype in _LARGEST_FP8:
        return _LARGEST_FP8[dtype]
    only("scale_alg", scale_alg, 0, None)
    return 0.0


def _quantized(
    x: Tensor,
    dst_type: DType,
    round_mode: str,
    scale_alg: int | None,
    dst_type_max: float | None,
    axis: int = -1,
    block_size: int = _BLOCK,
    row_block_size: int = 1,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    dtype = name_of("dst_type", dst_type)
    y, scale = operators().dynamic_mx_quant(
        x,
        dtype=dtype,
        dst_type_max=_mx_limit(x, dtype, scale_alg, dst_type_max or 0.0),
        axis=axis,
        block_size=block_size,
        row_block_size=row_block_size,
        round_mode=round_mode,
        max_low_bound=max_low_bound,
    )
    return as_torch_npu(y), as_torch_npu(scale)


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
    if scale_alg != 1:
        only("max_low_bound", max_low_bound, 0.0)
    return _quantized(
        input, dst_type, round_mode, scale_alg, dst_type_max, axis, block_size, 1, max_low_bound
    )


def npu_dynamic_mx_quant_with_dual_axis(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: DType = float4_e2m1fn_x2,
    scale_alg: int = 0,
    dst_type_max: float | None = 0.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    arguments = input, dst_type, round_mode, scale_alg, dst_type_max
    return *_quantized(*arguments, axis=-1), *_quantized(*arguments, axis=-2)


def npu_dynamic_block_mx_quant(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: DType = float4_e2m1fn_x2,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    y, tiles = _quantized(
        input, dst_type, round_mode, scale_alg, dst_type_max, row_block_size=_BLOCK
    )
    # Each tile's code is repeated, as if its rows and its columns had been quantized one by one.
    rows, columns = input.shape[-2:]
    band_of_row = torch.arange(rows, device=input.device) // _BLOCK
    tile_of_column = torch.arange(columns, device=input.device) // _BLOCK
    bands = pad(tiles.flatten(-2), (0, 0, 0, tiles.shape[-3] % 2))
    down = bands.unflatten(-2, (-1, 2)).mT.index_select(-2, tile_of_column)
    return y, tiles.index_select(-3, band_of_row), down


def npu_grouped_dynamic_mx_quant(
    x: Tensor,
    group_index: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: DType = 23,
    blocksize: int = 32,
    scale_alg: int | None = None,
    dst_type_max: float | None = None,
) -> tuple[Tensor, Tensor]:
    only("blocksize", blocksize, _BLOCK)
    if x.dim() != 2:
        raise invalid(f"x.shape is {list(x.shape)}; give one matrix")
    # Each group moves down to where torch_npu puts its first pair of scales, with zeros between.
    rows = x.shape[0]
    groups = group_of_each_row(group_index, rows)
    starts = pad(group_index.long(), (1, 0))[groups]
    places = torch.arange(rows, device=x.device) - starts % _PAIR + _PAIR * groups
    spread = x.new_zeros(_PAIR * (rows // _PAIR + len(group_index)), x.shape[1])
    spread.index_copy_(0, places, x.detach())
    y, scale = _quantized(spread, dst_type, round_mode, scale_alg, dst_type_max, axis=0)
    return y.view(torch.uint8).index_select(0, places).view(y.dtype), scale


def npu_anti_mx_quant(
    x: Tensor,
    mxscale: Tensor,
    *,
    axis: int | None = -1,
    dst_type: DType | None = torch.bfloat16,
    src_type: DType | None = float8_e4m3fn,
) -> Tensor:
    codes = name_of("src_type", float4_e2m1fn_x2 if src_type is None else src_type)
    carrier = "uint8" if codes in FLOAT4 else codes
    if name_of("x", x.dtype) != carrier:
        raise invalid(f"src_type is {codes}, but x is {x.dtype}; give x as {carrier}")
    return operators().dequantize(
        x,
        mxscale.view(torch.float8_e8m0fnu) if mxscale.dtype == torch.uint8 else mxscale,
        dtype="bfloat16" if dst_type is None else name_of("dst_type", dst_type),
        input_dtype=codes if codes in FLOAT4 else None,
        axis=axis,
    )
