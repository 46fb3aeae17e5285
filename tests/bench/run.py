"""Times each operator and interface beside its peers and its limits, and prints Markdown tables."""

import argparse
import itertools
import os
import random
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import cases
from call_suites import compare_calls, compare_loads, running_servers
from cases import BF16, Case, Shape, all_cases, common_cases
from chart import draw
from growth_suite import compare_growth
from kernel_suites import Settings, compare_kernels
from matmul_suite import LAYERS, Size, compare_products
from npu_suite import compare_npu_calls
from python_suite import compare_in_process
from timing import WARM_ALLOCATOR

# The shapes that the kernels were tuned on.
TUNED_LARGE, TUNED_SMALL = Shape(8192, 4096), Shape(1, 4096)
MODEL_SHAPES = [
    *(Shape(*shape) for shape in ((1, 4096), (16, 576), (16, 28672), (512, 2880), (512, 11008))),
    *(Shape(*shape) for shape in ((8192, 576), (8192, 4096))),
]
AWKWARD_SHAPES = [Shape(1 << 23, 3), Shape(8192, 4097), Shape(1, 1 << 24)]
MATMUL_TOKENS = 1, 4, 16, 256
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}

SUITES = {
    "large": "every kernel, on 25 to 50 million elements",
    "small": "every kernel, on 1 to 16 tokens",
    "shapes": "the common kernels, on real models' shapes and on awkward ones",
    "python": "the Python functions in the caller's process, on large tensors and on one token",
    "matmul": "quantized linear layers in the caller's process, from 1 to 256 tokens",
    "npu": "the calls of quantd.npu that are made of several steps",
    "calls": "each interface, beside a gRPC echo and Triton",
    "load": "1, 8 and 64 callers, and small calls beside a large stream",
    "growth": "time and memory at ten times the size",
}


def large_shape(seed: int | None, case: Case) -> Shape:
    if seed is None:
        return TUNED_LARGE
    draw = random.Random(f"{seed} {case.name}").randint
    columns = 128 * draw(20, 112)
    return Shape(draw(25_000_000, 50_000_000) // columns // 128 * 128, columns)


def small_shape(seed: int | None, case: Case) -> Shape:
    if seed is None:
        return TUNED_SMALL
    draw = random.Random(f"{seed} {case.name}").randint
    return Shape(draw(1, 16), 128 * draw(20, 112))


def token_shape(seed: int | None, case: Case) -> Shape:
    return Shape(1, small_shape(seed, case).columns)


def weight_shape(seed: int | None) -> Shape:
    if seed is None:
        return Shape(4096, 4096)
    draw = random.Random(seed).randint
    return Shape(128 * draw(20, 48), 128 * draw(20, 48))


def run_suite(suite: str, arguments: argparse.Namespace) -> None:
    seed, with_peers = arguments.seed, not arguments.no_peers
    settings = Settings(arguments.rounds, with_peers, arguments.avx2)

    def chosen(listed: Iterable[Case]) -> list[Case]:
        return [case for case in listed if re.search(arguments.only, case.name)]

    def paired(
        listed: Iterable[Case], shape_of: Callable[[int | None, Case], Shape]
    ) -> list[tuple[Case, Shape]]:
        pairs = ((case, arguments.shape or shape_of(seed, case)) for case in chosen(listed))
        return [(case, shape) for case, shape in pairs if case.takes(shape)]

    served = [cases.dynamic_rows(BF16, "int8"), cases.quantize(BF16, "int8")]
    served.append(cases.flat_quant(BF16, 64, 64))
    if suite == "large":
        results = compare_kernels(paired(all_cases(), large_shape), settings)
        if arguments.chart:
            draw(results, arguments.chart)
    elif suite == "small":
        compare_kernels(paired(all_cases(), small_shape), settings)
    elif suite == "shapes":
        shapes = MODEL_SHAPES + AWKWARD_SHAPES
        work = [(case, shape) for case in chosen(common_cases()) for shape in shapes]
        compare_kernels([(case, shape) for case, shape in work if case.takes(shape)], settings)
    elif suite == "python":
        common = [*common_cases(), served[2]]
        work = paired(common, large_shape) + paired(common, token_shape)
        compare_in_process(work, arguments.rounds, with_peers)
    elif suite == "matmul":
        layers = [layer for layer in LAYERS if re.search(arguments.only, layer.name)]
        weight = arguments.shape or weight_shape(seed)
        sizes = [Size(tokens, *weight) for tokens in MATMUL_TOKENS]
        compare_products(itertools.product(layers, sizes), arguments.rounds)
    elif suite == "npu":
        shape = arguments.shape or large_shape(seed, served[0])
        compare_npu_calls(shape, arguments.only, arguments.rounds)
    elif suite == "calls":
        tokens = paired(served, token_shape)
        with running_servers(chosen(served) if with_peers else []) as servers:
            work = paired(served, large_shape) + tokens
            compare_calls(work, servers, arguments.rounds, with_peers)
    elif suite == "load":
        columns = small_shape(seed, served[0]).columns
        with running_servers(served[:1] if with_peers else []) as servers:
            compare_loads(served[0], Shape(1, columns), Shape(512, columns), servers)
    else:
        taller = [
            (case, shape, Shape(10 * shape.rows, shape.columns))
            for case, shape in paired([*common_cases(), served[2]], large_shape)
        ]
        longer = [(case, Shape(1, 1 << 21), Shape(1, 10 << 21)) for case in chosen(served[:2])]
        compare_growth(taller + longer)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:8}{what}" for name, what in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    parser.add_argument(
        "--seed", type=int, help="draw each case's shape from this; without it, use the tuned ones"
    )
    parser.add_argument(
        "--shape", type=lambda text: Shape(*map(int, text.split("x"))), metavar="ROWSxCOLUMNS"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="time the cases that match")
    parser.add_argument("--avx2", action="store_true", help="hold the kernels and PyTorch to AVX2")
    parser.add_argument("--no-peers", action="store_true", help="skip them; they take longest")
    parser.add_argument("--rounds", type=int, default=5, help="the turns of each contestant")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the large suite")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}; give any of {', '.join(SUITES)}")
    if arguments.avx2 and not set(arguments.suites or SUITES) <= {"large", "small", "shapes"}:
        parser.error("--avx2 does not hold the servers; name the suites large, small or shapes")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The allocator and PyTorch read these as they load.
    environment = os.environ | WARM_ALLOCATOR | (HELD_TO_AVX2 if arguments.avx2 else {})
    if environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    for suite in arguments.suites or SUITES:
        print(f"\n## {suite}: {SUITES[suite]}")
        run_suite(suite, arguments)


if __name__ == "__main__":
    main()
