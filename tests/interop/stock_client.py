"""A client made of nothing but grpcio and the .proto, with gRPC's default limits."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import en_dtypes
import grpc
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# grpcio generates the stubs on import, from a .proto that it finds on the module path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto/quantd/v1"))
messages, services = grpc.protos_and_services("quantd.proto")

Array = NDArray[Any]

CHUNK_BYTES = 1 << 20
# The NumPy type of each dtype that NumPy itself lacks. The 4-bit ones take a byte an element.
EXTRA_TYPES: dict[str, type[np.generic]] = {
    "bfloat16": ml_dtypes.bfloat16,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float8_e8m0": ml_dtypes.float8_e8m0fnu,
    "float4_e2m1": ml_dtypes.float4_e2m1fn,
    "int4": ml_dtypes.int4,
    "float4_e1m2": en_dtypes.float4_e1m2,
    "hifloat8": en_dtypes.hifloat8,
}
FOUR_BIT = {"int4", "float4_e2m1", "float4_e1m2"}
VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "float_value", str: "string_value"}


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(EXTRA_TYPES.get(dtype, dtype))


def to_bytes(array: Array) -> bytes:
    if array.dtype.type.__name__.removesuffix("fn") not in FOUR_BIT:
        return array.tobytes()
    codes = array.view(np.uint8).ravel()
    return bytes((codes[0::2] & 15 | codes[1::2] << 4).tobytes())


def from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    raw = np.frombuffer(data, np.uint8)
    if dtype in FOUR_BIT:
        raw = np.stack([raw & 15, raw >> 4], axis=-1).ravel()
    return raw.view(numpy_type(dtype)).reshape(shape)


class StockClient:
    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.stub = services.QuantdStub(channel)

    def run(self, op: str, **arguments: Array | float | str) -> dict[str, Array]:
        """Arrays are the operator's inputs, and the other arguments its attributes."""
        call = messages.Call(op=op)
        inputs = {}
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                call.inputs.add(name=name, dtype=value.dtype.type.__name__, shape=value.shape)
                inputs[name] = to_bytes(value)
            else:
                setattr(call.attributes[name], VALUE_FIELDS[type(value)], value)

        def requests() -> Iterator[Any]:
            yield messages.RunRequest(call=call)
            for name in sorted(inputs, key=lambda name: name == "x"):
                for start in range(0, len(inputs[name]), CHUNK_BYTES):
                    data = inputs[name][start : start + CHUNK_BYTES]
                    yield messages.RunRequest(chunks=[messages.Chunk(tensor=name, data=data)])

        responses = list(self.stub.Run(requests()))
        chunks = [chunk for response in responses for chunk in response.chunks]
        return {
            spec.name: from_bytes(
                b"".join(chunk.data for chunk in chunks if chunk.tensor == spec.name),
                spec.dtype,
                tuple(spec.shape),
            )
            for spec in responses[0].plan.outputs
        }
