"""Times each operator as a kernel and through the RPC, beside its peers and its limits."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import quantd
import torch
from cases import Call, Case, cases
from safetensors.torch import save_file

BIN = Path(os.environ.get("QUANTD_BIN_DIR", Path(__file__).parents[2] / "build" / "bin"))
# Without these, page faults would make the peers look several times slower than they are.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}
ROUND_SECONDS = 0.05
IN_CPP = ("kernel", "copy", "rpc", "echo")
OURS = (*IN_CPP, "python", "python, in place")
HEADER = """\
| Case | Kernel, G elements/s | Of a copy | Over the best peer | RPC, ms | Of an echo | Python |
|---|--:|--:|---|--:|--:|--:|"""

Timer = Callable[[], float]


def median_seconds(call: Call) -> float:
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@contextmanager
def serving(*command: str | Path) -> Iterator[str]:
    """Runs a server, and gives the address that it logs."""
    plain = {name: value for name, value in os.environ.items() if name not in WARM_ALLOCATOR}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=plain) as server:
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
def our_timers(case: Case, servers: list[str]) -> Iterator[dict[str, Timer]]:
    """Starts quantd_bench on the case's inputs."""
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as inputs:
        save_file(case.inputs, inputs.name)
        attributes = [f"{name}={value}" for name, value in case.attributes.items()]
        command = [str(BIN / "quantd_bench"), *servers, inputs.name, case.op, *attributes]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as bench:

            def ask(interface: str) -> float:
                assert bench.stdin and bench.stdout
                print(interface, file=bench.stdin, flush=True)
                return float(bench.stdout.readline())

            yield {interface: partial(ask, interface) for interface in IN_CPP}


def python_timers(case: Case, client: quantd.Client) -> dict[str, Timer]:
    """Times a call over a Unix socket: on ordinary tensors, and with the first in shared memory."""
    name, first = next(iter(case.inputs.items()))
    shared = {name: client.empty(first.shape, first.dtype).copy_(first)}
    calls = {"python": case.inputs, "python, in place": case.inputs | shared}
    return {
        interface: partial(median_seconds, partial(client.run, case.op, inputs, **case.attributes))
        for interface, inputs in calls.items()
    }


def peer_timers(case: Case) -> dict[str, Timer]:
    inputs = list(case.inputs.values())
    calls = {name: prepare(*inputs) for name, prepare in case.others.items()}
    if case.in_torch:
        torch.compiler.reset()
        calls["PyTorch"] = partial(case.in_torch, *inputs)
        calls["torch.compile"] = partial(torch.compile(case.in_torch, dynamic=False), *inputs)
    return {name: partial(median_seconds, call) for name, call in calls.items()}


def measure(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Interleaves the contestants, since a shared machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.02)  # Lets the last contestant's threads stop spinning.
            times[name].append(timer())
    return {name: statistics.median(values) for name, values in times.items()}


def table_row(case: Case, seconds: dict[str, float]) -> str:
    kernel = seconds["kernel"]
    peers = {name: value for name, value in seconds.items() if name not in OURS}
    best = min(peers, key=lambda name: peers[name], default=None)
    x = next(iter(case.inputs.values()))
    cells = [
        case.name,
        f"{x.numel() / kernel / 1e9:.1f}",
        f"{seconds['copy'] / kernel:.0%}",
        f"{peers[best] / kernel:.1f}x {best}" if best else "none",
        f"{seconds['rpc'] * 1e3:.3g}",
        f"{seconds['echo'] / seconds['rpc']:.0%}",
        ", ".join(f"{peers[best] / seconds[way]:.2g}x" for way in OURS[-2:]) if best else "",
    ]
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--shapes", nargs="*", default=["8192x4096", "1x4096"], metavar="ROWSxCOLUMNS"
    )
    parser.add_argument(
        "--seed", type=int, help="add a large and a small shape drawn from this seed"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="time the cases that match")
    parser.add_argument(
        "--no-peers", action="store_true", help="skip the peers, which take longest"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="write every contestant's seconds"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if any(name not in os.environ for name in WARM_ALLOCATOR):
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WARM_ALLOCATOR)
    shapes = [tuple(map(int, shape.split("x"))) for shape in arguments.shapes]
    if arguments.seed is not None:
        draw = random.Random(arguments.seed).randint
        shapes += [(128 * draw(16, 48), 128 * draw(20, 90)), (draw(1, 16), 128 * draw(20, 90))]

    results = []
    with ExitStack() as stack:
        servers = [
            stack.enter_context(serving(BIN / "quantd", "--devices=cpu", "--listen=127.0.0.1:0")),
            stack.enter_context(serving(BIN / "quantd_bench", "--echo")),
        ]
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        local = serving(BIN / "quantd", "--devices=cpu", f"--listen=unix:{folder}/socket")
        client = stack.enter_context(quantd.Client(stack.enter_context(local)))
        for rows, columns in shapes:
            print(f"\n{rows} x {columns}, {torch.get_num_threads()} threads\n")
            print(HEADER)
            for case in cases(rows, columns):
                if not re.search(arguments.only, case.name):
                    continue
                with our_timers(case, servers) as ours:
                    peers = {} if arguments.no_peers else peer_timers(case)
                    seconds = measure(ours | python_timers(case, client) | peers, arguments.rounds)
                print(table_row(case, seconds), flush=True)
                results.append({"shape": [rows, columns], "case": case.name, "seconds": seconds})
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
