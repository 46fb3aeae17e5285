"""Channels, credentials and retries."""

import ipaddress
import itertools
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc

from quantd._errors import error_for, invalid
from quantd._protocol import REQUEST_ID_TRAILER, RUN_METHOD

File = str | os.PathLike[str]
Result = TypeVar("Result")
# Starts a Run stream on one serialized request, or on an iterator of them.
StartRun = Callable[[Any], Any]

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 2.0
_CHANNEL_OPTIONS = {
    "grpc.lb_policy_name": "round_robin",
    # gRPC's own retries would keep a copy of each message, and end at the first reply.
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # A call notices a machine that has vanished.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.enable_channelz": 0,
}
# gRPC also gives these codes to a stream that it resets, when it stops or runs out of buffers.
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
        self._channels = [
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
            for target in targets
        ]
        self._turns = itertools.cycle(
            [
                (one.unary_stream(RUN_METHOD), one.stream_stream(RUN_METHOD))
                for one in self._channels
            ]
        )

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def call(
        self, attempt: Callable[[StartRun], Result], timeout: float | None, retries: int
    ) -> Result:
        """Repeats `attempt` while its failure is worth a retry. `timeout` covers all attempts."""
        deadline = None if timeout is None else time.monotonic() + timeout

        def remaining() -> float | None:
            return None if deadline is None else deadline - time.monotonic()

        def start(requests: Any) -> Any:
            # They are the same on the wire, but gRPC starts a thread for an iterator.
            for_one, for_many = next(self._turns)
            method = for_one if isinstance(requests, bytes) else for_many
            return method(requests, timeout=remaining(), metadata=self._metadata)

        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                return attempt(start)
            except grpc.RpcError as failure:
                code, message = failure.code().name, failure.details()
                from_quantd = REQUEST_ID_TRAILER in dict(failure.trailing_metadata() or ())
            is_transient = code == "UNAVAILABLE" or (code in _RESET_CODES and not from_quantd)
            wait = backoff * random.SystemRandom().uniform(0.5, 1)
            left = remaining()
            if not is_transient or retries == 0 or (left is not None and left <= wait):
                if code == "UNAVAILABLE" and not from_quantd:
                    message = (
                        f"cannot reach quantd at {self._addresses!r}; check that it is running "
                        f"there, and whether it needs TLS: {message}"
                    )
                raise error_for(code, message)
            time.sleep(wait)
            retries -= 1
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
