"""`quantctl calibrate` and `quantctl evaluate`, once quantctl has checked their arguments.

It gives the command, and then NAME=VALUE for each operand and flag.
"""

import json
import signal
import sys
import time
from collections import defaultdict
from typing import Any

import torch
import transformers

from quantd import _checkpoints
from quantd._errors import QuantdError, RequestError
from quantd._models import reports
from quantd._models.progress import Listener

# A log gets a line now and then, and a terminal one line that is written over.
_SECONDS_BETWEEN_LINES = 30


class Terminal(Listener):
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def say(self, text: str) -> None:
        print(text, file=sys.stderr)

    def report(self, stage: str, done: int, total: int, seconds_left: float) -> None:
        line = f"{stage}: {100 * done // total}%, about {reports.duration(seconds_left)} left"
        if sys.stderr.isatty():
            print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(line)

    def end(self) -> None:
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def _parse(words: list[str]) -> dict[str, Any]:
    """As the keywords of the Python functions."""
    given = defaultdict(list)
    for word in words:
        name, _, value = word.partition("=")
        given["loaders" if name == "for" else name].append(value)
    arguments: dict[str, Any] = {}
    for name, values in given.items():
        if name in ("text", "loaders", "ignore", "set"):
            arguments[name] = values
        else:
            is_count = name in ("group_size", "samples", "length")
            arguments[name] = int(values[-1]) if is_count else values[-1]
    return arguments


def _calibrate(arguments: dict[str, Any], as_json: bool) -> int:
    summary, report = _checkpoints.run_calibration(**arguments, listener=Terminal())
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print(report.rstrip())
        if "evaluation" in summary:
            print(f"\n{reports.calibration(summary)}")
    return 0


def _evaluate(arguments: dict[str, Any], as_json: bool) -> int:
    most = float(arguments.pop("max_kl", "inf"))
    figures = _checkpoints.run_evaluation(**arguments, listener=Terminal())
    print(json.dumps(figures, indent=2) if as_json else reports.evaluation(figures))
    worst = max(figures["texts"], key=lambda text: text["kl"])
    if worst["kl"] <= most:
        return 0
    return _fail(
        f"the KL divergence on {worst['name']!r} is {worst['kl']:.4g}, above --max-kl {most:g}", 1
    )


def _fail(message: str, status: int) -> int:
    print(f"quantctl: {reports.printable(message)}", file=sys.stderr)
    return status


def main() -> int:
    command, *words = sys.argv[1:]
    arguments = _parse(words)
    as_json = bool(arguments.pop("json", False))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    transformers.logging.set_verbosity_error()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    going_on = "; the same command goes on from here" if command == "calibrate" else ""
    try:
        return {"calibrate": _calibrate, "evaluate": _evaluate}[command](arguments, as_json)
    except KeyboardInterrupt:
        return _fail(f"interrupted{going_on}", 128 + signal.SIGINT)
    except (MemoryError, torch.OutOfMemoryError):
        return _fail("out of memory; lower --samples or --length, or add --device cpu", 1)
    except (QuantdError, OSError) as error:
        return _fail(str(error), 2 if isinstance(error, RequestError) else 1)


if __name__ == "__main__":
    sys.exit(main())
