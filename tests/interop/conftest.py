"""Fixtures that hand the built programs to the tests."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from stock_client import StockClient

ROOT = Path(__file__).resolve().parents[2]

# A shell starts a background job with SIGINT ignored, and the programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


def limited(**limits):
    """A prefix for a command, with limits such as nofile=256."""
    return ["prlimit", *(f"--{name}={value}" for name, value in limits.items())]


def wait_until(condition):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class ServerProcess(subprocess.Popen):
    """A quantd that listens. Its log goes to a file, unless it is given another `stderr`."""

    def __init__(self, address, *flags, prefix=(), stderr=None):
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        command = [*prefix, program("quantd"), "--listen", address, *flags]
        super().__init__(command, stderr=stderr or self._log)
        self.address = address if stderr else self.word_after("listening on ")

    def __exit__(self, *failure):
        self.terminate()
        try:
            self.wait(60)
        finally:
            self.kill()
            sys.stderr.write(self.log[:100_000])
            self._log.close()
            super().__exit__(*failure)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def word_after(self, marker):
        def look():
            has_stopped = self.poll() is not None
            found = re.search(re.escape(marker) + r"(\S+)\s", self.log)
            assert found or not has_stopped, f"quantd stopped:\n{self.log}"
            return found

        return wait_until(look)[1]

    def peak_memory(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


@contextmanager
def serving(address: str, *flags: str | Path) -> Iterator[str]:
    """Runs a server, and gives the address that it logs."""
    with ServerProcess(address, *flags) as server:
        yield server.address


@pytest.fixture(scope="session")
def socket_folder():
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        yield folder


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
