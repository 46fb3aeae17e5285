"""Finds the peers that might be the best at a case."""

import math
from collections.abc import Callable
from functools import partial

import torch
from cases import Call, Case
from timing import Timer, seconds_of, timer_of
from torch import Tensor

# A peer that takes this many times as long as another is not timed again.
_HOPELESS = 2.0


def peer_calls(case: Case, inputs: dict[str, Tensor]) -> dict[str, Call]:
    torch.compiler.reset()
    calls = {name: prepare(*inputs.values()) for name, prepare in case.others.items()}
    if case.in_torch:
        compiled: Callable[..., object] = torch.compile(case.in_torch, dynamic=False)
        calls["PyTorch"] = partial(case.in_torch, *inputs.values())
        calls["torch.compile"] = partial(compiled, *inputs.values())
    return calls


def peer_timers(case: Case, inputs: dict[str, Tensor]) -> dict[str, Timer]:
    calls = peer_calls(case, inputs)
    quickest: dict[str, float] = {}
    for name, call in calls.items():
        times = [seconds_of(call), seconds_of(call)]
        while sum(times[1:]) < 0.02:
            times.append(seconds_of(call))
        quickest[name] = min(times)
    limit = _HOPELESS * min(quickest.values(), default=math.inf)
    return {name: timer_of(call) for name, call in calls.items() if quickest[name] <= limit}
