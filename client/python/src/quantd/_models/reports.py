"""The results of calibration and evaluation, as text for a terminal and for a model card."""

from collections.abc import Mapping, Sequence
from typing import Any

Figures = Mapping[str, Any]

_BAR_WIDTH = 40
_COLUMNS = "KL divergence", "Top-1 agreement", "Perplexity", "Float perplexity"


def printable(text: str) -> str:
    """A name from a user's files must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures['kl']:#.3g} ± {figures['kl_error']:#.2g}",
        f"{100 * figures['top1']:.1f}% ± {100 * figures['top1_error']:.1f}",
        *(
            f"{figures[n]:.2f} ± {figures[f'{n}_error']:.2f}"
            for n in ("perplexity", "float_perplexity")
        ),
    ]


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _chart(blocks: Sequence[Figures]) -> str:
    largest = max(block["error"] for block in blocks) or 1
    lines = []
    for block in blocks:
        bar = "#" * round(_BAR_WIDTH * block["error"] / largest)
        lines.append(f"{block['block']:4} {100 * block['error']:6.2f}% {bar}".rstrip())
    return "\n".join(lines)


def evaluation(figures: Figures) -> str:
    rows = [[printable(t["name"]), f"{t['tokens']:,}", *_cells(t)] for t in figures["texts"]]
    if len(rows) > 1:
        rows.append(["all", f"{figures['tokens']:,}", *_cells(figures)])
    return (
        f"{_table([['Text', 'Tokens', *_COLUMNS], *rows])}\n"
        "KL is in nats a token, and ± is one standard error.\n\n"
        f"The error that each block adds, as a share of its output:\n{_chart(figures['blocks'])}"
    )


def announcement(facts: Figures, blocks: int, is_chain: bool) -> str:
    text = (
        f"Calibrating {blocks} blocks on {facts['windows']} windows of {facts['length']} tokens, "
        f"on {facts['device']}. This needs up to {size(facts['disk_bytes'])} of disk."
    )
    if is_chain:
        return text
    return (
        f"{text}\nThis model's blocks share more than one stream, so there is no backward pass and "
        "no balancing, and an interrupted run starts afresh."
    )


def _comparison(results: Figures) -> list[list[str]]:
    return [
        ["", *_COLUMNS],
        ["Calibrated", *_cells(results["evaluation"])],
        ["Rounded to nearest", *_cells(results["nearest"])],
    ]


def calibration(summary: Figures) -> str:
    facts = summary["calibration"]
    lines = [
        f"On {summary['evaluation']['tokens']:,} tokens that calibration did not see:",
        _table(_comparison(summary)),
    ]
    if count := len(facts["unreached"]):
        lines.append(f"No token reached {count} of the matrices, which were solved without data.")
    if count := len(facts["fallbacks"]):
        lines.append(
            f"For {count} of the matrices, a simpler solution did better on held-out tokens."
        )
    return "\n".join(lines)


def card(facts: Figures, results: Figures) -> str:
    """It names no file of the user's, since people publish the card."""
    text = (
        "Quantd's built-in, model-written text"
        if facts["built_in_text"]
        else "a text of the publisher's choice"
    )
    heading, *rows = (f"| {' | '.join(row)} |" for row in _comparison(results))
    return "\n".join(
        [
            f"It was calibrated on {facts['windows']} windows of {facts['length']} tokens from "
            f"{text}. These figures compare it with the float model on "
            f"{results['evaluation']['tokens']:,} other tokens of that kind. KL is in nats a "
            "token, and ± is one standard error.",
            "",
            heading,
            "|---" * (len(_COLUMNS) + 1) + "|",
            *rows,
        ]
    )
