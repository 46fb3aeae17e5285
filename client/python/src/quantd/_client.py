import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from quantd._arrays import is_torch_dtype, view_bytes
from quantd._calls import Array, DType, check_carriers, plain_attributes, wire_of
from quantd._connection import Connection, File, tls_credentials
from quantd._errors import invalid
from quantd._operators import Operators
from quantd._protocol import RunRequest
from quantd._regions import RegionPool
from quantd._stream import run_stream

_FIELDS = {bool: "bool_value", float: "float_value", str: "string_value"}


class Client(Operators):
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
        send = self._send
        # PyTorch's compiler cannot follow a tensor's bytes to a server, so it must not try.
        if "torch._dynamo" in sys.modules:
            send = sys.modules["torch"].compiler.disable(send)
        return send(op, inputs, attributes)

    def _send(
        self, op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object]
    ) -> list[Array]:
        check_carriers(op, inputs, attributes)
        wires = {name: wire_of(name, value) for name, value in inputs.items() if value is not None}
        specs = [
            {"name": name, "dtype": wire.dtype, "shape": wire.shape} for name, wire in wires.items()
        ]
        call = RunRequest(call={"op": op, "inputs": specs, "device": self._device}).call
        for name, value in plain_attributes(attributes).items():
            setattr(call.attributes[name], _FIELDS[type(value)], value)
        like = next(iter(inputs.values()), None)
        return self._connection.call(
            lambda start: run_stream(start, call, wires, like, self._regions),
            self._timeout,
            self._retries,
        )
