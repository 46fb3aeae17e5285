"""What a fork means for gRPC, whose threads the child lacks and whose sockets it shares.

gRPC restarts itself in a child that was forked while it was idle. Otherwise a call there would hang
or take the parent's replies, so it is refused.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator

from quantd._errors import error_for

_PROBE_SECONDS = 15.0

# How many forks this process and its ancestors have made.
count = 0
# Held across each fork, so that no child inherits it from a thread that it lacks.
lock = threading.RLock()

_in_children: "set[weakref.WeakMethod[Callable[[], None]]]" = set()
_running_calls = 0
_has_called = False
_needs_probe = False
_is_broken = False


def in_each_child(method: Callable[[], None]) -> None:
    """Has a method called in the child after each fork, for as long as its object lives."""
    _in_children.add(weakref.WeakMethod(method, _in_children.discard))


def _returns(probe: Callable[[], object]) -> bool:
    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(_PROBE_SECONDS)
    return not thread.is_alive()


@contextlib.contextmanager
def calling(probe: Callable[[], object]) -> Iterator[None]:
    """Surrounds each call. `probe` is a use of gRPC that ends within seconds if gRPC works."""
    global _has_called, _is_broken, _needs_probe, _running_calls
    with lock:
        _has_called = True
        _running_calls += 1
    try:
        if _needs_probe and not _is_broken:
            _is_broken, _needs_probe = not _returns(probe), False
        if _is_broken:
            raise error_for(
                "FAILED_PRECONDITION",
                "this process was forked while gRPC was busy, which it does not survive; fork when "
                "no thread is calling a server, or start workers with the 'spawn' method",
            )
        yield
    finally:
        with lock:
            _running_calls -= 1


def _before() -> None:
    global count
    lock.acquire()
    count += 1


def _in_child() -> None:
    global _is_broken, _needs_probe
    _is_broken |= _running_calls > 0
    _needs_probe = _has_called
    lock.release()
    for reference in list(_in_children):
        if method := reference():
            method()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_before, after_in_parent=lock.release, after_in_child=_in_child)
