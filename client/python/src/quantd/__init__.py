"""The client of Quantd, a gRPC service that quantizes tensors."""

from quantd._client import Client, Quantized
from quantd._errors import DeadlineError, QuantdError, RequestError, UnavailableError

__all__ = [
    "Client",
    "DeadlineError",
    "QuantdError",
    "Quantized",
    "RequestError",
    "UnavailableError",
]
