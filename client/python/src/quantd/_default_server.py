"""The server that quantd.npu uses when the caller names none."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from quantd import _forks
from quantd._client import Client
from quantd._errors import error_for

# Stops quantd when its standard input closes, which happens however the Python process ends.
_SUPERVISOR = """
exec 3<&0
"$1" --listen "unix:$2/socket" --log-level error </dev/null >/dev/null & server=$!
(read -r _ <&3; kill "$server") >/dev/null 2>&1 & watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null
rm -rf "$2"
"""
# The server's other settings are about being reached, which only this process should do.
_INHERITED = (
    "QUANTD_DEVICES",
    "QUANTD_THREADS",
    "QUANTD_MEMORY_BUDGET",
    "QUANTD_ASCEND_TIMEOUT_MS",
)


class _PrivateServer:
    def __init__(self) -> None:
        program = shutil.which("quantd")
        if program is None:
            raise error_for(
                "UNAVAILABLE", "there is no server; set QUANTD_SERVER, or put quantd on the PATH"
            )
        folder = tempfile.mkdtemp(prefix="quantd-")
        self.address = f"unix:{folder}/socket"
        self._supervisor = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR, "quantd", program, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={
                k: v
                for k, v in os.environ.items()
                if not k.startswith("QUANTD_") or k in _INHERITED
            },
            start_new_session=True,  # Ctrl-C in an interpreter must not stop it.
        )
        while not Path(folder, "socket").exists():
            if self._supervisor.poll() is not None:
                raise error_for(
                    "UNAVAILABLE", f"{program} did not start; its reason is on standard error"
                )
            time.sleep(0.005)


def _remote_client(address: str) -> Client:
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


_server: _PrivateServer | None = None
_client: Client | None = None


def default_client() -> Client:
    """A client of QUANTD_SERVER, or else of a quantd that ends with this process."""
    global _client, _server
    with _forks.lock:
        if _client is None:
            if address := os.environ.get("QUANTD_SERVER"):
                _client = _remote_client(address)
            else:
                _server = _PrivateServer()
                _client = Client(_server.address)
        return _client
