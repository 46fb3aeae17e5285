"""Draws each kernel against its two yardsticks."""

from pathlib import Path

import matplotlib.pyplot as plt
from kernel_suites import Result


def draw(results: list[Result], file: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "quantd"}
    figure, (over_peer, of_copy) = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True)
    ops = list(dict.fromkeys(r.case.op for r in results if r.case.op != "trans_quant_param"))
    for row, op in enumerate(ops):
        group = [result for result in results if result.case.op == op]
        ratios = [result.over_peer for result in group if result.over_peer]
        shares = [100 * result.of_copy for result in group if op != "flat_quant"]
        for axes, values in ((over_peer, ratios), (of_copy, shares)):
            axes.scatter(values, [row] * len(values), alpha=0.6, color="tab:blue", linewidths=0)
    over_peer.set_yticks(range(len(ops)), ops)
    over_peer.invert_yaxis()
    over_peer.set_xscale("log")
    over_peer.set_xticks([1, 2, 5, 10, 20], ["1x", "2x", "5x", "10x", "20x"])
    over_peer.set_xlabel("Speed over the best peer's")
    over_peer.axvline(1, color="gray", linestyle="--")
    of_copy.set_xlabel("Speed as % of a copy's (goal: 70)")
    of_copy.set_xlim(left=0)
    of_copy.axvline(70, color="gray", linestyle="--")
    figure.savefig(file, bbox_inches="tight", metadata={"Date": None, "Creator": None})
