"""Times the CPU kernels beside a copy and beside their peers."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from cases import FOUR_BITS, Case, Shape
from markdown_tables import print_heading, print_row
from peers import peer_timers
from timing import cpp_caller, measure, saved


@dataclass(frozen=True)
class Settings:
    rounds: int
    with_peers: bool
    avx2: bool


@dataclass(frozen=True)
class Result:
    case: Case
    shape: Shape
    elements_per_second: float
    of_copy: float
    best_peer: str | None
    over_peer: float | None


def time_kernel(case: Case, shape: Shape, settings: Settings) -> Result:
    inputs = case.make_inputs(shape)
    peers = peer_timers(case, inputs) if settings.with_peers else {}
    with saved(inputs) as file, cpp_caller(case, file, *["--avx2"] * settings.avx2) as caller:
        ours = {name: caller.timer(name) for name in ("kernel", "copy")}
        seconds = measure(ours | peers, settings.rounds)
    kernel = seconds["kernel"]
    best = min(peers, key=lambda name: seconds[name], default=None)
    elements = next(iter(inputs.values())).numel()
    elements *= 2 if case.attributes.get("input_dtype") in FOUR_BITS else 1
    over_peer = seconds[best] / kernel if best else None
    return Result(case, shape, elements / kernel, seconds["copy"] / kernel, best, over_peer)


def print_summary(results: list[Result]) -> None:
    for title, is_flat in (("elementwise and dynamic", False), ("flat_quant", True)):
        group = [
            result
            for result in results
            # It has a scale for each column, so it is never large.
            if result.case.op != "trans_quant_param" and (result.case.op == "flat_quant") == is_flat
        ]
        if ratios := [result.over_peer for result in group if result.over_peer]:
            print(
                f"\nOver the best peer, {len(ratios)} {title} cases: from {min(ratios):.2f}x, "
                f"{statistics.geometric_mean(ratios):.2f}x in the geometric mean."
            )


def compare_kernels(work: Iterable[tuple[Case, Shape]], settings: Settings) -> list[Result]:
    print_heading("Case", "Shape", "G elements/s", "Of a copy", "Over the best peer", "Which is")
    results = []
    for case, shape in work:
        result = time_kernel(case, shape, settings)
        results.append(result)
        # A copy is no limit for products, nor for a call that is over in microseconds.
        is_bound = case.op not in ("flat_quant", "trans_quant_param") and math.prod(shape) > 1 << 20
        print_row(
            case.name,
            shape,
            f"{result.elements_per_second / 1e9:.1f}",
            f"{result.of_copy:.0%}" if is_bound else "",
            f"{result.over_peer:.1f}x" if result.over_peer else "",
            result.best_peer or "",
        )
    print_summary(results)
    return results
