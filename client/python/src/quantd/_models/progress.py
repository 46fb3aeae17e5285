"""How long work tells its caller where it is."""

import time


class Listener:
    """Hears nothing. The command line and the Python functions have their own."""

    def say(self, text: str) -> None:
        """Something that a person should read before the work goes on."""

    def report(self, stage: str, done: int, total: int, seconds_left: float) -> None:
        """`done` and `total` are in units of roughly equal time."""

    def end(self) -> None:
        """No more reports follow."""


class Progress:
    def __init__(self, listener: Listener, total: int) -> None:
        self._listener, self._total = listener, total
        self._done = self._skipped = 0
        self._start = time.monotonic()

    def skip(self, units: int) -> None:
        """For work that an earlier run did, which says nothing about the pace."""
        self._done += units
        self._skipped += units

    def advance(self, stage: str, units: int = 1) -> None:
        self._done = min(self._done + units, self._total)
        pace = (time.monotonic() - self._start) / max(self._done - self._skipped, 1)
        self._listener.report(stage, self._done, self._total, pace * (self._total - self._done))

    def close(self) -> None:
        self._listener.end()
