import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from quantd._arrays import check_named, dtype_name, is_torch_dtype, to_wire, view_bytes
from quantd._connection import Connection, File, tls_credentials
from quantd._errors import invalid
from quantd._protocol import RunRequest
from quantd._regions import RegionPool
from quantd._stream import run_stream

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


def _set_attribute(message: Any, name: str, value: object) -> None:
    if name.endswith("dtype"):
        message.string_value = dtype_name(value)
    elif isinstance(value, bool | np.bool_):
        message.bool_value = bool(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        message.float_value = float(value)
    else:
        # The server parses text, and says what is wrong with it.
        message.string_value = str(value)


class Client:
    """A connection to a Quantd server, with a method for each operator. Thread-safe.

    An attribute left as None takes the operator's default. docs/operators.md defines each one.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        device: str | None = None,
        timeout: float | None = None,
        retries: int = 8,
        tls: bool = False,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        tls_server_name: str | None = None,
        token: str | None = None,
        insecure: bool = False,
    ) -> None:
        """Connects on first use.

        Args:
            address: HOST:PORT or unix:PATH, or a list of them with commas.
            device: Pins the server's kind of device ("cuda") or one device ("cuda:1").
            timeout: The seconds that a call may take, with all its retries.
            retries: How often to repeat a call while every address is busy or out of reach.
            tls: Uses TLS. So does any other tls_ argument.
            tls_ca: The authorities to trust, instead of the system's.
            tls_cert: A client certificate, whose key is in `tls_key`.
            tls_server_name: The name on the server's certificate, if that is not the host.
            token: A bearer token.
            insecure: Allows the token to leave this machine without TLS.
        """
        if retries < 0:
            raise invalid(f"retries is {retries}; give 0 or more")
        uses_tls = tls or tls_ca or tls_cert or tls_key or tls_server_name
        credentials = tls_credentials(tls_ca, tls_cert, tls_key) if uses_tls else None
        self._connection = Connection(address, credentials, tls_server_name, token, insecure)
        is_one_socket = address.startswith("unix:") and "," not in address
        self._regions = RegionPool(address) if is_one_socket and sys.platform == "linux" else None
        self._device = device
        self._timeout = timeout
        self._retries = retries

    def close(self) -> None:
        self._connection.close()
        if self._regions is not None:
            self._regions.clear()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        """Returns an uninitialized array, or for a torch dtype a tensor, in shared memory.

        Given as x, it is never copied, and nor is y, which then lies in shared memory too. Each
        counts against the server's memory budget while it lives, and a forked child shares it.
        """
        if self._regions is None:
            raise invalid("this client's address is not unix:PATH; use one, or an ordinary array")
        size = math.prod(shape) * (dtype if is_torch_dtype(dtype) else np.dtype(dtype)).itemsize
        if size <= 0 or min(shape, default=0) < 0:
            raise invalid(f"shape is {tuple(shape)}; give positive dimensions")
        return view_bytes(self._regions.lend(self._regions.take(size), size), dtype, shape)

    def run(self, op: str, inputs: Mapping[str, Array], **attributes: object) -> list[Array]:
        """Runs any operator that the server has, and returns its outputs in order."""
        if op in _CARRIED_INPUTS:
            name, argument = _CARRIED_INPUTS[op]
            if attributes.get(argument) is None:
                check_named(name, inputs.get(name), argument, holds_codes=op == "dequantize")
        wires = {
            name: to_wire(name, value, "int64" if name == "group_list" else "float32")
            for name, value in inputs.items()
            if value is not None
        }
        specs = [
            {"name": name, "dtype": wire.dtype, "shape": wire.shape} for name, wire in wires.items()
        ]
        call = RunRequest(call={"op": op, "inputs": specs, "device": self._device}).call
        for name, value in attributes.items():
            if value is not None:
                _set_attribute(call.attributes[name], name, value)
        like = next(iter(inputs.values()), None)
        return self._connection.call(
            lambda start: run_stream(start, call, wires, like, self._regions),
            self._timeout,
            self._retries,
        )

    def quantize(
        self,
        x: Array,
        scales: Array,
        zero_points: Array = None,
        *,
        dtype: DType,
        axis: int | None = None,
        div_mode: bool | None = None,
        sqrt_mode: bool | None = None,
        round_mode: str | None = None,
        format: str | None = None,
    ) -> Array:
        """Returns encode(x / scales + zero_points), or with div_mode=False a product."""
        inputs = {"x": x, "scales": scales, "zero_points": zero_points}
        (y,) = self.run(
            "quantize",
            inputs,
            dtype=dtype,
            axis=axis,
            div_mode=div_mode,
            sqrt_mode=sqrt_mode,
            round_mode=round_mode,
            format=format,
        )
        return y

    def dtype_cast(
        self, x: Array, *, dtype: DType, input_dtype: DType = None, saturate: bool | None = None
    ) -> Array:
        """Converts x to another dtype, with one rounding."""
        (y,) = self.run(
            "dtype_cast", {"x": x}, dtype=dtype, input_dtype=input_dtype, saturate=saturate
        )
        return y

    def dtype_cast_backward(
        self, grad: Array, *, dtype: DType, grad_dtype: DType = None, input_dtype: DType = None
    ) -> Array:
        """Converts dtype_cast's gradient back to the forward input's dtype."""
        (y,) = self.run(
            "dtype_cast_backward",
            {"grad": grad},
            dtype=dtype,
            grad_dtype=grad_dtype,
            input_dtype=input_dtype,
        )
        return y

    def trans_quant_param(
        self, scale: Array, offset: Array = None, *, round_mode: int | None = None
    ) -> Array:
        """Packs scales and offsets into the int64 words that Ascend's matrix unit reads."""
        inputs = {"scale": scale, "offset": offset}
        (y,) = self.run("trans_quant_param", inputs, round_mode=round_mode)
        return y

    def flat_quant(
        self,
        x: Array,
        kronecker_p1: Array,
        kronecker_p2: Array,
        group_list: Array = None,
        *,
        dtype: DType = None,
        clip_ratio: float | None = None,
        dst_type_max: float | None = None,
        group_list_type: int | None = None,
    ) -> Quantized:
        """Quantizes kronecker_p1 @ x[k] @ kronecker_p2 to four bits, token by token."""
        inputs = {
            "x": x,
            "kronecker_p1": kronecker_p1,
            "kronecker_p2": kronecker_p2,
            "group_list": group_list,
        }
        y, scale = self.run(
            "flat_quant",
            inputs,
            dtype=dtype,
            clip_ratio=clip_ratio,
            dst_type_max=dst_type_max,
            group_list_type=group_list_type,
        )
        return Quantized(y, scale)

    def dynamic_quant(
        self,
        x: Array,
        smooth_scales: Array = None,
        *,
        dtype: DType = None,
        dst_type_max: float | None = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
    ) -> Quantized:
        """Quantizes each row by its own largest magnitude."""
        inputs = {"x": x, "smooth_scales": smooth_scales}
        y, scale = self.run(
            "dynamic_quant",
            inputs,
            dtype=dtype,
            dst_type_max=dst_type_max,
            scale_dtype=scale_dtype,
            scale_floor=scale_floor,
        )
        return Quantized(y, scale)

    def dynamic_block_quant(
        self,
        x: Array,
        *,
        dtype: DType = None,
        dst_type_max: float | None = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
    ) -> Quantized:
        """Quantizes each block of the last two dimensions by its own largest magnitude."""
        y, scale = self.run(
            "dynamic_block_quant",
            {"x": x},
            dtype=dtype,
            dst_type_max=dst_type_max,
            scale_dtype=scale_dtype,
            scale_floor=scale_floor,
            row_block_size=row_block_size,
            col_block_size=col_block_size,
        )
        return Quantized(y, scale)

    def dynamic_mx_quant(
        self, x: Array, *, dtype: DType = None, dst_type_max: float | None = None
    ) -> Quantized:
        """Quantizes blocks of 32 along the last dimension by powers of two."""
        y, scale = self.run("dynamic_mx_quant", {"x": x}, dtype=dtype, dst_type_max=dst_type_max)
        return Quantized(y, scale)

    def dequantize(
        self,
        x: Array,
        scales: Array,
        zero_points: Array = None,
        *,
        dtype: DType = None,
        input_dtype: DType = None,
        scales_dtype: DType = None,
        axis: int | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
    ) -> Array:
        """Returns (x - zero_points) * scales. A uint8 or int32 x needs its input_dtype."""
        inputs = {"x": x, "scales": scales, "zero_points": zero_points}
        (y,) = self.run(
            "dequantize",
            inputs,
            dtype=dtype,
            input_dtype=input_dtype,
            scales_dtype=scales_dtype,
            axis=axis,
            row_block_size=row_block_size,
            col_block_size=col_block_size,
        )
        return y
