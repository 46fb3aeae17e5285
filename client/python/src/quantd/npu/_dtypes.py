"""torch_npu's names for dtypes, and the tensors in which it holds those that torch lacks."""

from typing import TypeAlias

import torch
from torch import Tensor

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
FLOAT4 = "float4_e2m1fn_x2", "float4_e1m2fn_x2"


def name_of(argument: str, dtype: DType) -> str:
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    if dtype not in _NAMES:
        raise invalid(f"{argument} is {dtype!r}; give a torch dtype, or one of quantd.npu's")
    return _NAMES[dtype]


def in_words(name: str) -> str:
    """Where torch_npu writes int4, it returns int32 words."""
    return "int4x8" if name in ("int4", "int32") else name


def as_torch_npu(result: Tensor) -> Tensor:
    """torch_npu holds these formats in uint8."""
    in_bytes = result.dtype in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    return result.view(torch.uint8) if in_bytes else result


def only(argument: str, value: object, *offered: object) -> None:
    """Refuses a value that torch_npu would refuse or ignore."""
    if not any(
        value is choice or (not isinstance(value, Tensor) and value == choice) for choice in offered
    ):
        shown = "a tensor" if isinstance(value, Tensor) else repr(value)
        raise invalid(f"{argument} is {shown}, which does not apply here; use {offered[0]!r}")
