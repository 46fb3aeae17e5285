"""Times the CUDA kernels beside plain copies, PyTorch and torch.compile, and prints two tables."""

import argparse
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from cuda_cases import FROM_HOST, ON_DEVICE, Case, Peer, Spec
from markdown_tables import print_heading, print_row
from torch import Tensor

# As in cuda_timer.cc.
REPEATS = 9
LEAST_LAUNCHES = 4
ROTATED_BYTES = 256 << 20

COPIED_BYTES = 1 << 30


class Timing(NamedTuple):
    bytes: float
    seconds: float

    @property
    def gb_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9


def time_quantd(timer: Path, requests: list[str]) -> list[Timing]:
    done = subprocess.run(
        [timer.resolve()], input="\n".join(requests), stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(done.returncode)
    return [Timing(*map(float, line.split())) for line in done.stdout.splitlines()]


def random_input(name: str, spec: Spec) -> Tensor:
    dtype, shape = spec
    values = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
    if name.endswith(("scale", "scales")):
        values = values.abs() + 2**-6
    elif name.startswith("kronecker"):
        values /= math.sqrt(shape[0])
    elif dtype == "int8":
        values *= 30
    return values.to(getattr(torch, dtype))


def random_inputs(case: Case) -> list[Tensor]:
    return [random_input(name, spec) for name, spec in case.inputs.items()]


def compiled(peer: Peer) -> Peer:
    torch.compiler.reset()
    # Each kernel is tuned again when it is timed, with the GPU to itself.
    options = {"autotune_local_cache": False}
    result: Peer = torch.compile(peer, dynamic=False, fullgraph=True, options=options)
    return result


def fill_compile_cache(case: Case) -> None:
    """Runs in a process of its own."""
    assert case.peer
    compiled(case.peer)(*random_inputs(case))
    torch.cuda.empty_cache()


def time_peer(peer: Peer, case: Case) -> float:
    """Replays a graph, so that none of Python's time counts."""
    inputs = [random_inputs(case)]
    largest = max(tensor.nbytes for tensor in inputs[0])
    inputs += [random_inputs(case) for _ in range(math.ceil(ROTATED_BYTES / largest) - 1)]
    launches = inputs * math.ceil(LEAST_LAUNCHES / len(inputs))
    peer(*inputs[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for arguments in launches:
            peer(*arguments)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds() -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(launches)

    seconds()
    return statistics.median(seconds() for _ in range(REPEATS))


def compare_on_device(timer: Path, cases: list[Case], with_peers: bool) -> None:
    requests = [f"copy {COPIED_BYTES}", *(f"device {case.request()}" for case in cases)]
    copy, *timings = time_quantd(timer, requests)
    print(f"A device-to-device copy reads and writes {copy.gb_per_second:.0f} GB/s.")
    print_heading("Call", "µs", "Of the copy", "Eager, µs", "Compiled, µs", "Against compiled")
    for case, ours in zip(cases, timings, strict=True):
        peers = ["", "", ""]
        if case.peer and with_peers:
            eager, best = (time_peer(peer, case) for peer in (case.peer, compiled(case.peer)))
            peers = [f"{eager * 1e6:.1f}", f"{best * 1e6:.1f}", f"{best / ours.seconds:.2f}x"]
        share = ours.gb_per_second / copy.gb_per_second
        print_row(case.name, f"{ours.seconds * 1e6:.1f}", f"{share:.0%}", *peers)


def compare_from_host(timer: Path, cases: list[Case]) -> None:
    (upload,) = time_quantd(timer, [f"upload {COPIED_BYTES}"])
    print(f"\nA copy from pinned memory uploads {upload.gb_per_second:.1f} GB/s.")
    print_heading("Call", "Pinned copies, GB/s", "Quantd, GB/s", "Of the copies")
    for case in cases:
        requests = [f"{kind} {case.request()}" for kind in ("bus", "host")]
        bus, ours = (timing.gb_per_second for timing in time_quantd(timer, requests))
        print_row(case.name, f"{bus:.1f}", f"{ours:.1f}", f"{ours / bus:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timer", type=Path, help="the cuda_timer program")
    parser.add_argument("--only", default="", help="run the calls whose name contains this")
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    time_quantd(options.timer, [])  # Exits as skipped if there is no GPU.
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, PyTorch {torch.__version__}")

    cases = [case for case in ON_DEVICE if options.only in case.name]
    if not options.no_peers:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(min(os.cpu_count() or 1, 12), context) as workers:
            list(workers.map(fill_compile_cache, [case for case in cases if case.peer]))
    compare_on_device(options.timer, cases, not options.no_peers)
    compare_from_host(options.timer, [case for case in FROM_HOST if options.only in case.name])


if __name__ == "__main__":
    main()
