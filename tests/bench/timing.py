"""Starts the contestants, and times them in turns."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cases import Call, Case
from programs import BIN
from safetensors.torch import save_file
from torch import Tensor

# Without these, page faults would make the peers look several times slower than they are.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}
ROUND_SECONDS = 0.03

# Returns the median seconds of a call in one round.
Timer = Callable[[], float]


class Load(NamedTuple):
    median: float
    p99: float
    calls_per_second: float


def cold_environment() -> dict[str, str]:
    """Quantd's programs get no help that their users would not give them."""
    return {name: value for name, value in os.environ.items() if name not in WARM_ALLOCATOR}


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def timer_of(call: Call) -> Timer:
    def one_round() -> float:
        call()
        times: list[float] = []
        while len(times) < 3 or sum(times) < ROUND_SECONDS:
            times.append(seconds_of(call))
        return statistics.median(times)

    return one_round


def measure(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """Interleaves the contestants, since a shared machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.02)  # Lets the last contestant's threads stop spinning.
            times[name].append(timer())
    return {name: statistics.median(values) for name, values in times.items()}


@contextmanager
def serving(*command: str | Path) -> Iterator[str]:
    """Runs a server, and gives the address that it logs."""
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=cold_environment()
    ) as server:
        assert server.stderr
        try:
            found = (m[1] for line in server.stderr if (m := re.search("listening on (.*)", line)))
            address = next(found)
            # The log stays on, as it does in service, so something must read it.
            subprocess.Popen("cat", stdin=server.stderr, stdout=subprocess.DEVNULL)
            yield address
        finally:
            server.terminate()


@contextmanager
def saved(inputs: dict[str, Tensor]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".safetensors", dir="/dev/shm") as file:
        save_file(inputs, file.name)
        yield file.name


class CppCaller:
    """A quantd_bench that holds one case's inputs. main.cc lists its interfaces."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self._questions, self._answers = process.stdin, process.stdout

    def start(self, interface: str, callers: int = 1, seconds: float = ROUND_SECONDS) -> None:
        print(callers, seconds, interface, file=self._questions, flush=True)

    def result(self) -> Load:
        return Load(*map(float, self._answers.readline().split()))

    def load(self, interface: str, callers: int = 1, seconds: float = ROUND_SECONDS) -> Load:
        self.start(interface, callers, seconds)
        return self.result()

    def timer(self, interface: str) -> Timer:
        return lambda: self.load(interface).median


@contextmanager
def cpp_caller(case: Case, file: str, *flags: str) -> Iterator[CppCaller]:
    attributes = [f"{name}={value}" for name, value in case.attributes.items()]
    with subprocess.Popen(
        [BIN / "quantd_bench", *flags, file, case.op, *attributes],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=cold_environment(),
    ) as process:
        yield CppCaller(process)
