"""Fixtures that hand the built programs to the tests."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from stock_client import StockClient

ROOT = Path(__file__).resolve().parents[2]


def program(name: str) -> Path:
    path = Path(os.environ.get("QUANTD_BIN_DIR", ROOT / "build" / "bin")).resolve() / name
    if not path.is_file():
        pytest.fail(f"{path} is missing; run ./dev build, or set QUANTD_BIN_DIR")
    return path


@pytest.fixture(autouse=True)
def no_ambient_server(monkeypatch: pytest.MonkeyPatch) -> None:
    """Keeps quantctl away from a server named in the developer's environment."""
    monkeypatch.delenv("QUANTD_SERVER", raising=False)


@pytest.fixture(scope="session")
def quantctl() -> Path:
    """The path of the command-line client."""
    return program("quantctl")


@contextmanager
def serving(address: str, *flags: str | Path) -> Iterator[str]:
    """Runs a server, and gives the address that it logs."""
    command = [program("quantd"), "--listen", address, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        # A pipe that nobody reads would fill up and stall the server.
        relay = threading.Thread(target=sys.stderr.writelines, args=(server.stderr,))
        log = ""
        try:
            while not (found := re.search(r"listening on (\S+)", log)):
                line = server.stderr.readline()
                assert line, f"quantd stopped before it listened:\n{log}"
                log += line
            relay.start()
            yield found[1]
        finally:
            server.terminate()
            if relay.is_alive():
                relay.join()


@pytest.fixture(scope="session")
def quantd() -> Iterator[str]:
    """The HOST:PORT of a running server."""
    with serving("127.0.0.1:0") as address:
        yield address


@pytest.fixture(scope="session")
def client(quantd: str) -> Iterator[StockClient]:
    """A stock gRPC client of that server."""
    with grpc.insecure_channel(quantd) as channel:
        yield StockClient(channel)
