"""Stops a model's own code in the middle, so that many batches can wait at the same layer."""

from collections.abc import Callable
from typing import Any

from greenlet import getcurrent, greenlet


def pause(value: object) -> Any:
    """Hands `value` to whoever runs this code, and returns their reply."""
    return getcurrent().parent.switch(value)


class Paused:
    """A function that has run to its first `pause`. `value` is what it gave there, or returned."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._greenlet = greenlet(function)
        self.value: Any = self._greenlet.switch()

    @property
    def has_returned(self) -> bool:
        return bool(self._greenlet.dead)

    def resume(self, reply: object) -> None:
        self.value = None
        self.value = self._greenlet.switch(reply)
