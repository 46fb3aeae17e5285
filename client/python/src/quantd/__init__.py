"""Quantizes tensors and models, in this process or on a Quantd server."""

from quantd import _operators
from quantd._calls import Quantized
from quantd._checkpoints import calibrate, checkpoint, evaluate
from quantd._client import Client
from quantd._errors import DeadlineError, QuantdError, RequestError, UnavailableError
from quantd._operators import *  # noqa: F403

__all__ = [
    "Client",
    "DeadlineError",
    "QuantdError",
    "Quantized",
    "RequestError",
    "UnavailableError",
    "calibrate",
    "checkpoint",
    "evaluate",
]
__all__ += _operators.__all__
