"""Prints Markdown tables, a row at a time."""


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(first: str, *figures: str) -> None:
    print()
    print_row(first, *figures)
    print("|---" + "|--:" * len(figures) + "|")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"
