"""Channels, credentials and retries."""

import contextlib
import ipaddress
import itertools
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc

from quantd import _forks
from quantd._errors import QuantdError, UnavailableError, error_for, invalid
from quantd._protocol import REQUEST_ID_TRAILER, RUN_METHOD

File = str | os.PathLike[str]
Result = TypeVar("Result")
# Starts a Run stream on one serialized request, or on an iterator of them.
StartRun = Callable[[Any], Any]

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 2.0
_PROBE_SECONDS = 2.0
_CHANNEL_OPTIONS = {
    "grpc.lb_policy_name": "round_robin",
    # gRPC's own retries would keep a copy of each message, and end at the first reply.
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    # Despite its name, this is how long connecting may take.
    "grpc.min_reconnect_backoff_ms": 5000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # A call notices a machine that has vanished.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.enable_channelz": 0,
    # From the shared pool, a forked child would get its parent's connections.
    "grpc.use_local_subchannel_pool": 1,
}
# gRPC gives these codes to a stream that it resets, when it stops or is short of buffers.
_RESET_CODES = ("CANCELLED", "RESOURCE_EXHAUSTED", "INTERNAL", "UNKNOWN")


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return (
            address.startswith("unix:")
            or host == "localhost"
            or ipaddress.ip_address(host).is_loopback
        )
    except ValueError:
        return False


def _read(path: File | None) -> bytes | None:
    return None if path is None else Path(path).read_bytes()


def tls_credentials(ca: File | None, cert: File | None, key: File | None) -> Any:
    # gRPC would abort the process.
    if (cert is None) != (key is None):
        raise invalid("only one of tls_cert and tls_key is given; give both, or neither")
    return grpc.ssl_channel_credentials(_read(ca), _read(key), _read(cert))


class _Channel:
    def __init__(self, target: str, credentials: Any, options: list[tuple[str, Any]]) -> None:
        channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self.close = channel.close
        self.check_health = channel.unary_unary("/grpc.health.v1.Health/Check")
        self._for_one = channel.unary_stream(RUN_METHOD)
        self._for_many = channel.stream_stream(RUN_METHOD)

    def start(self, requests: Any, timeout: float | None, metadata: list[tuple[str, str]]) -> Any:
        # They are the same on the wire, but gRPC starts a thread for an iterator.
        method = self._for_one if isinstance(requests, bytes) else self._for_many
        return method(requests, timeout=timeout, metadata=metadata)


# Those that a forked child inherited. It neither uses nor frees them, as their sockets are shared.
_parents_channels: list[_Channel] = []


class Connection:
    """Takes turns among a list of addresses. gRPC balances over those of each name."""

    def __init__(
        self,
        addresses: str,
        credentials: Any,
        server_name: str | None,
        token: str | None,
        insecure: bool,
    ) -> None:
        targets = [address.strip() for address in addresses.split(",")]
        if not all(targets):
            raise invalid(f"{addresses!r} lacks an address; give HOST:PORT or unix:PATH, or a list")
        is_local = all(map(_is_local, targets))
        self._metadata = []
        if token is not None:
            if not (credentials or is_local or insecure):
                raise invalid(
                    f"the token would travel to {addresses!r} in clear text; "
                    "set tls=True, or insecure=True on a network that you trust"
                )
            # gRPC's own error would show the token.
            if not (token.isascii() and token.strip().isprintable()):
                raise invalid("the token is not one line of ASCII; give a single token")
            self._metadata.append(("authorization", f"Bearer {token.strip()}"))

        # A proxy from the environment would take local traffic, and its token, off the machine.
        options = [*_CHANNEL_OPTIONS.items(), ("grpc.enable_http_proxy", int(not is_local))]
        if server_name is not None:
            options.append(("grpc.ssl_target_name_override", server_name))
        random.SystemRandom().shuffle(targets)
        self._addresses = addresses
        self._targets = targets
        self._credentials = credentials
        self._options = options
        self._turns = itertools.count()
        self._channels: dict[str, _Channel] = {}
        self._is_closed = False
        _forks.in_each_child(self._leave_channels_to_parent)

    def close(self) -> None:
        with _forks.lock:
            self._is_closed = True
            channels, self._channels = self._channels, {}
        for channel in channels.values():
            channel.close()

    def _leave_channels_to_parent(self) -> None:
        _parents_channels.extend(self._channels.values())
        self._channels = {}

    def _probe(self) -> None:
        with contextlib.suppress(grpc.RpcError, QuantdError):
            self._channel(0).check_health(b"", timeout=_PROBE_SECONDS)

    def _channel(self, turn: int) -> _Channel:
        target = self._targets[turn % len(self._targets)]
        with _forks.lock:
            if self._is_closed:
                raise invalid("the client is closed; make a new one")
            if target not in self._channels:
                self._channels[target] = _Channel(target, self._credentials, self._options)
            return self._channels[target]

    def call(
        self, attempt: Callable[[StartRun], Result], timeout: float | None, retries: int
    ) -> Result:
        """Repeats `attempt` while its failure is worth a retry. `timeout` covers all attempts.

        Moving on to another address is no retry: that is a further round of them all, after a wait.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        first_turn = turn = next(self._turns)

        def remaining() -> float | None:
            return None if deadline is None else deadline - time.monotonic()

        def start(requests: Any) -> Any:
            return self._channel(turn).start(requests, remaining(), self._metadata)

        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                with _forks.calling(self._probe):
                    return attempt(start)
            except grpc.RpcError as failure:
                error = self._error_of(failure)
            if not isinstance(error, UnavailableError):
                raise error
            turn += 1
            if (turn - first_turn) % len(self._targets) != 0:
                continue
            wait = backoff * random.SystemRandom().uniform(0.5, 1)
            left = remaining()
            if retries == 0 or (left is not None and left <= wait):
                raise error
            time.sleep(wait)
            retries -= 1
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)

    def _error_of(self, failure: Any) -> QuantdError:
        """It is an UnavailableError whenever the call could go better another time."""
        code, message = failure.code().name, failure.details()
        if REQUEST_ID_TRAILER in dict(failure.trailing_metadata() or ()):
            return error_for(code, message)
        if code in _RESET_CODES and "larger than max" not in message:  # That is a limit on size.
            return error_for("UNAVAILABLE", f"gRPC reset the stream: {code}: {message}")
        if code == "UNAVAILABLE":
            message = (
                f"cannot reach quantd at {self._addresses!r}; check that it is running there, and "
                f"whether it needs TLS: {message}"
            )
        return error_for(code, message)
