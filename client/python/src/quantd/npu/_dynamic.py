"""The calls that find a float scale for each token, channel, block or tensor."""

import torch
from torch import Tensor

from quantd._environment import operators
from quantd._errors import invalid
from quantd.npu._dtypes import DType, as_torch_npu, in_words, name_of, only
from quantd.npu._groups import group_of_each_row

# As a block's size, this covers any dimension.
_WHOLE = 1 << 56
# The least scale of the asymmetric kernel, which is what a row of equal values gets.
_LEAST_ASYMMETRIC_SCALE = 1e-12


def _hifloat8_limit(dtype: str, dst_type_max: float) -> float:
    if dtype != "hifloat8" and dst_type_max != 0:
        raise invalid(f"dst_type_max is {dst_type_max}, which torch_npu ignores for {dtype}; use 0")
    return dst_type_max


def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None = None,
    dst_dtype: DType | None = None,
    dst_type_max: float | None = None,
) -> tuple[Tensor, Tensor]:
    dtype = in_words("int4" if dst_dtype is None else name_of("dst_dtype", dst_dtype))
    y, scale = operators().flat_quant(
        x, kronecker_p1, kronecker_p2, dtype=dtype, clip_ratio=clip_ratio, dst_type_max=dst_type_max
    )
    return as_torch_npu(y), as_torch_npu(scale)


def _check_mode(x: Tensor, quant_mode: str, group_index: Tensor | None) -> None:
    only("quant_mode", quant_mode, "pertoken", "perchannel", "pertensor")
    if quant_mode != "pertoken":
        only("group_index", group_index, None)
    if quant_mode == "perchannel" and x.dim() < 2:
        raise invalid(f"input.shape is {list(x.shape)}, but perchannel needs rank 2 or more")


def _smoothed(
    x: Tensor, factors: Tensor | None, quant_mode: str, group_index: Tensor | None = None
) -> Tensor:
    """For the modes whose operator does not smooth by itself."""
    if factors is None:
        only("group_index", group_index, None)
        return x
    by_rows = quant_mode == "perchannel"
    wanted = [*([] if group_index is None else group_index.shape), x.shape[-2 if by_rows else -1]]
    if list(factors.shape) != wanted:
        raise invalid(f"smooth_scales.shape is {list(factors.shape)}; give {wanted}")
    if group_index is not None:
        factors = factors[group_of_each_row(group_index, x.shape[:-1].numel())].view(x.shape)
    return x * (factors[:, None] if by_rows else factors).float()


def _applied(x: Tensor, scale: Tensor, offset: Tensor | None, dtype: str) -> Tensor:
    return operators().quantize(x, scale, offset, dtype=dtype, check_finite=False)


def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    ops = operators()
    dtype = "int8" if dst_type is None else in_words(name_of("dst_type", dst_type))
    limit = _hifloat8_limit(dtype, dst_type_max)
    if quant_mode == "pertoken":
        return ops.dynamic_quant(input, smooth_scales, group_index, dtype=dtype, dst_type_max=limit)
    _check_mode(input, quant_mode, group_index)
    x = _smoothed(input, smooth_scales, quant_mode)
    if quant_mode == "perchannel":
        y, scale = ops.dynamic_block_quant(
            x, dtype=dtype, dst_type_max=limit, row_block_size=_WHOLE, col_block_size=1
        )
        return y, scale.squeeze(-2)
    # A row that holds only the amax has the tensor's scale. Any dtype can pack eight elements.
    _, scale = ops.dynamic_quant(ops.amax(x).expand(1, 8), dtype=dtype, dst_type_max=limit)
    return _applied(x, scale, None, dtype), scale


def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    _check_mode(input, quant_mode, group_index)
    dtype = "int8" if dst_type is None else in_words(name_of("dst_type", dst_type))
    limit = _hifloat8_limit(dtype, dst_type_max)
    x = _smoothed(input, smooth_scales, quant_mode, group_index)

    def by_range(values: Tensor, rows: int, columns: int) -> tuple[Tensor, ...]:
        return operators().dynamic_asymmetric_quant(
            values,
            dtype=dtype,
            dst_type_max=limit,
            zero_point_dtype="float32",
            scale_floor=_LEAST_ASYMMETRIC_SCALE,
            row_block_size=rows,
            col_block_size=columns,
        )

    if quant_mode == "pertensor":
        # A row that holds only the two ends has the tensor's range.
        _, scale, offset = by_range(torch.stack(x.aminmax()).repeat(1, 4), 1, _WHOLE)
        return _applied(x, scale, offset, dtype), scale[0], offset[0]
    axis = -1 if quant_mode == "pertoken" else -2
    y, scale, offset = by_range(x, 1, _WHOLE) if axis == -1 else by_range(x, _WHOLE, 1)
    return y, scale.squeeze(axis), offset.squeeze(axis)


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
    dtype = name_of("dst_type", dst_type)
    if not min_scale >= 0:
        raise invalid(f"min_scale is {min_scale}; give 0 or more")
    only("round_mode", round_mode, "round" if dtype == "hifloat8" else "rint")
    return operators().dynamic_block_quant(
        x,
        dtype=dtype,
        dst_type_max=_hifloat8_limit(dtype, dst_type_max),
        row_block_size=row_block_size,
        col_block_size=col_block_size,
        # In spite of its name, that is what the kernel makes of it.
        scale_ceiling=1 / min_scale if min_scale else None,
    )
