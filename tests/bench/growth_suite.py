"""Shows how time and memory grow with the tensor, through quantctl from file to file."""

import subprocess
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from call_suites import quantctl_command
from cases import Case, Shape
from markdown_tables import milliseconds, print_heading, print_row
from timing import cold_environment, saved, seconds_of


def time_and_mebibytes(case: Case, shape: Shape) -> tuple[float, float]:
    inputs = case.make_inputs(shape)
    with saved(inputs) as file, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        output, peak = Path(folder, "y"), Path(folder, "peak")
        # A child of this process would count its memory too.
        timed = ["/usr/bin/time", "--format=%M", f"--output={peak}"]
        command = timed + quantctl_command(case, file, list(inputs), output)
        run = partial(subprocess.run, command, check=True, capture_output=True)
        times = []
        for _ in range(7):
            times.append(seconds_of(partial(run, env=cold_environment())))
            output.unlink()
        # A virtual machine can take long to give the output pages that it has not used lately.
        return min(times), int(peak.read_text()) / 1024


def compare_growth(work: Iterable[tuple[Case, Shape, Shape]]) -> None:
    print_heading("Case", "Shape", "ms", "MiB", "Ten times as large", "Time", "Memory")
    for case, shape, larger in work:
        seconds, memory = time_and_mebibytes(case, shape)
        more_seconds, more_memory = time_and_mebibytes(case, larger)
        growth = f"{more_seconds / seconds:.1f}x", f"{more_memory / memory:.1f}x"
        print_row(case.name, shape, milliseconds(seconds), f"{memory:.0f}", larger, *growth)
