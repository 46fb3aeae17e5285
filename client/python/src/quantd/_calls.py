"""What a call means, whether it runs on a server or in this process."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from quantd._arrays import Wire, check_named, dtype_name, to_wire

# A NumPy array, a torch tensor, or a Python number or list. Results follow the first input.
Array = Any
# A NumPy, ml_dtypes or torch dtype, or a name such as "hifloat8".
DType = Any

# The input of each operator that may come in a carrier, and the attribute that names its dtype.
_CARRIED_INPUTS = {
    "dequantize": ("x", "input_dtype"),
    "dtype_cast": ("x", "input_dtype"),
    "dtype_cast_backward": ("grad", "grad_dtype"),
}


class Quantized(NamedTuple):
    y: Array
    scale: Array


def check_carriers(op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object]) -> None:
    if op in _CARRIED_INPUTS:
        name, argument = _CARRIED_INPUTS[op]
        if attributes.get(argument) is None:
            check_named(name, inputs.get(name), argument, holds_codes=op == "dequantize")


def literal_dtype(name: str) -> str:
    """What a Python number or list becomes, as the input of this name."""
    return "int64" if name in ("group_list", "group_index") else "float32"


def wire_of(name: str, value: Array) -> Wire:
    return to_wire(name, value, literal_dtype(name))


def _plain(name: str, value: object) -> bool | float | str:
    if type(value) is str:
        return value
    if name.endswith("dtype"):
        return dtype_name(value)
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if not isinstance(value, (int, numbers.Integral)) and isinstance(value, numbers.Real):
        return float(value)
    # The registry parses text, and says what is wrong with it.
    return str(value)


def plain_attributes(attributes: Mapping[str, object]) -> dict[str, bool | float | str]:
    return {name: _plain(name, value) for name, value in attributes.items() if value is not None}
