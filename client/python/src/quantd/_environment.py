"""Where quantd.npu computes, which the environment decides."""

import functools
import os
from pathlib import Path

from quantd._client import Client
from quantd._operators import Operators

_IN_PROCESS = Operators()


@functools.cache
def _client_of(address: str) -> Client:
    """Takes its credentials from the same variables as quantctl."""

    def setting(name: str) -> str | None:
        return os.environ.get(f"QUANTCTL_{name}") or None

    def is_on(name: str) -> bool:
        return (setting(name) or "").lower() in ("true", "1")

    token_file = setting("TOKEN_FILE")
    return Client(
        address,
        tls=is_on("TLS"),
        tls_ca=setting("TLS_CA"),
        tls_cert=setting("TLS_CERT"),
        tls_key=setting("TLS_KEY"),
        tls_server_name=setting("TLS_SERVER_NAME"),
        token=Path(token_file).read_text().strip().partition("\n")[0] if token_file else None,
        insecure=is_on("INSECURE"),
    )


def operators() -> Operators:
    """Those of QUANTD_SERVER, or else of this process."""
    address = os.environ.get("QUANTD_SERVER")
    return _client_of(address) if address else _IN_PROCESS
