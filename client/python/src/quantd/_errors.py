class QuantdError(Exception):
    """A call failed. The message is the server's, and `code` names the gRPC status."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class RequestError(QuantdError, ValueError):
    """The call is wrong, or too large for this server. Repeating it will not help."""


class UnavailableError(QuantdError, ConnectionError):
    """The server is busy or out of reach, and stayed so through the retries."""


class DeadlineError(QuantdError, TimeoutError):
    """The call ran out of time."""


_BY_CODE: dict[str, type[QuantdError]] = {
    "INVALID_ARGUMENT": RequestError,
    "NOT_FOUND": RequestError,
    "FAILED_PRECONDITION": RequestError,
    "RESOURCE_EXHAUSTED": RequestError,
    "UNAVAILABLE": UnavailableError,
    "DEADLINE_EXCEEDED": DeadlineError,
}


def error_for(code: str, message: str) -> QuantdError:
    return _BY_CODE.get(code, QuantdError)(message, code)


def invalid(message: str) -> QuantdError:
    return error_for("INVALID_ARGUMENT", message)
