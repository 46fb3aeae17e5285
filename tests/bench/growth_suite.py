"""Shows how time and memory grow with the tensor, through quantctl from file to file."""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from call_suites import quantctl_command
from cases import Case, Shape
from markdown_tables import milliseconds, print_heading, print_row
from programs import peak_mebibytes
from timing import cold_environment, saved


def time_and_mebibytes(case: Case, shape: Shape) -> tuple[float, float]:
    inputs = case.make_inputs(shape)
    with saved(inputs) as file, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        output = Path(folder, "y")
        command = quantctl_command(case, file, list(inputs), output)
        times = []
        for _ in range(7):
            start = time.perf_counter()
            peak = peak_mebibytes(command, cold_environment())
            times.append(time.perf_counter() - start)
            output.unlink()
        # A virtual machine can take long to give the output pages that it has not used lately.
        return min(times), peak


def compare_growth(work: Iterable[tuple[Case, Shape, Shape]]) -> None:
    print_heading("Case", "Shape", "ms", "MiB", "Ten times as large", "Time", "Memory")
    for case, shape, larger in work:
        seconds, memory = time_and_mebibytes(case, shape)
        more_seconds, more_memory = time_and_mebibytes(case, larger)
        growth = f"{more_seconds / seconds:.1f}x", f"{more_memory / memory:.1f}x"
        print_row(case.name, shape, milliseconds(seconds), f"{memory:.0f}", larger, *growth)
