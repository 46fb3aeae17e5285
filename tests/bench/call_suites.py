"""Times whole calls through each interface, alone and under load."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import quantd
from cases import Case, Shape
from markdown_tables import milliseconds, print_heading, print_row
from peers import peer_timers
from programs import BIN, ROOT
from serving_peer import triton_serving
from timing import Timer, cold_environment, cpp_caller, measure, saved, serving, timer_of
from torch import Tensor

LOAD_SECONDS = 1.0
CALLERS = (1, 8, 64)


@dataclass(frozen=True)
class Servers:
    tcp: str
    local: str
    # What quantd_bench is told, for each interface that it calls.
    in_cpp: dict[str, str]


@contextmanager
def running_servers(triton_cases: Sequence[Case]) -> Iterator[Servers]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        keys = folder / "keys"
        subprocess.run([ROOT / "deploy" / "make-credentials.sh", keys], check=True)

        def start(*flags: str) -> str:
            return stack.enter_context(serving(BIN / "quantd", "--devices=cpu", *flags))

        any_port = "--listen=127.0.0.1:0"
        tcp, local = start(any_port), start(f"--listen=unix:{folder}/socket")
        tls = start(any_port, f"--tls-cert={keys}/tls.crt", f"--tls-key={keys}/tls.key")
        in_cpp = {
            "gRPC echo": f"echo {stack.enter_context(serving(BIN / 'quantd_bench', '--echo'))}",
            "C++, TCP": f"run {tcp}",
            "C++, TLS": f"run {tls} {keys}/tls.crt",
            "C++, shared memory": f"run {local}",
            "Open Inference": f"infer {tcp}",
        }
        if triton_cases:
            models = [(case, case.make_inputs(Shape(128, 128))) for case in triton_cases]
            in_cpp["Triton"] = f"infer {stack.enter_context(triton_serving(models))}"
        yield Servers(tcp, local, in_cpp)


def quantctl_command(case: Case, file: str, names: Sequence[str], output: Path) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in case.attributes.items()]
    inputs = [f"{name}={file}:{name}" for name in names]
    return [str(BIN / "quantctl"), "run", case.op, *inputs, *flags, "-o", str(output)]


def python_timers(
    case: Case, inputs: dict[str, Tensor], tcp: quantd.Client, local: quantd.Client
) -> dict[str, Timer]:
    name, first = next(iter(inputs.items()))
    in_place = inputs | {name: local.empty(first.shape, first.dtype).copy_(first)}
    calls = {
        "Python, TCP": (tcp, inputs),
        "Python, shared memory": (local, inputs),
        "Python, x from `Client.empty`": (local, in_place),
    }
    return {
        interface: timer_of(partial(client.run, case.op, tensors, **case.attributes))
        for interface, (client, tensors) in calls.items()
    }


def time_call(
    case: Case, shape: Shape, servers: Servers, rounds: int, with_peers: bool
) -> dict[str, float]:
    inputs = case.make_inputs(shape)
    with (
        saved(inputs) as file,
        cpp_caller(case, file) as caller,
        quantd.Client(servers.tcp) as tcp,
        quantd.Client(servers.local) as local,
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
    ):
        timers = {name: caller.timer(interface) for name, interface in servers.in_cpp.items()}
        timers |= python_timers(case, inputs, tcp, local)
        command = quantctl_command(case, file, list(inputs), Path(folder, "y"))
        run = partial(subprocess.run, check=True, capture_output=True, env=cold_environment())
        timers["`quantctl run`"] = timer_of(partial(run, command))
        timers["`cp` of its input"] = timer_of(partial(run, ["cp", file, f"{folder}/copy"]))
        peers = peer_timers(case, inputs) if with_peers else {}
        seconds = measure(timers | peers, rounds)
    if peers:
        seconds["The best peer, in the caller's process"] = min(seconds.pop(name) for name in peers)
    return seconds


def compare_calls(
    work: Sequence[tuple[Case, Shape]], servers: Servers, rounds: int, with_peers: bool
) -> None:
    columns = [time_call(case, shape, servers, rounds, with_peers) for case, shape in work]
    print_heading("Median, ms", *(f"`{case.op}`, {shape}" for case, shape in work))
    for interface in columns[0]:
        print_row(interface, *(milliseconds(seconds[interface]) for seconds in columns))
    goals = {
        "**TCP, of the echo's speed**": ("gRPC echo", "C++, TCP", "{:.0%}"),
        "**TCP, over Triton**": ("Triton", "C++, TCP", "{:.1f}x"),
        "**Open Inference, over Triton**": ("Triton", "Open Inference", "{:.1f}x"),
    }
    for title, (theirs, ours, form) in goals.items():
        if theirs in columns[0]:
            print_row(title, *(form.format(times[theirs] / times[ours]) for times in columns))


def compare_loads(case: Case, small: Shape, large: Shape, servers: Servers) -> None:
    """The callers are threads that share a connection. The large stream has its own."""
    with (
        saved(case.make_inputs(small)) as small_file,
        saved(case.make_inputs(large)) as large_file,
        cpp_caller(case, small_file) as tokens,
        cpp_caller(case, large_file) as stream,
    ):
        print(f"\n{case.name}: small is {small}, and large is {large}.")
        print_heading(
            "Calls a second (p99, ms)",
            *(f"{size}, {callers}" for size in ("Small", "Large") for callers in CALLERS),
            "Small, beside a large",
        )
        for name, interface in servers.in_cpp.items():
            loads = [
                caller.load(interface, callers, LOAD_SECONDS)
                for caller in (tokens, stream)
                for callers in CALLERS
            ]
            stream.start(interface, 1, LOAD_SECONDS)
            loads.append(tokens.load(interface, 1, LOAD_SECONDS))
            stream.result()
            print_row(name, *(f"{x.calls_per_second:,.0f} ({milliseconds(x.p99)})" for x in loads))
