"""Runs through a model whose blocks pass on nothing but the residual stream.

The model's own code is then needed only once, to learn each block's other arguments. Blocks can be
skipped or visited backward, and a stream takes memory only while it is used.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from quantd._models.model import Call, Model, Run, hidden_of
from quantd._models.structure import Structure

_NOTHING = torch.empty(0, device="cpu")


def rehearse(model: Model, structure: Structure, batch: Tensor) -> tuple[list[Call], Tensor, Run]:
    """Each block's call without its stream, the first one's stream, and a run at the last block."""
    run = Run(model, batch)
    first = run.next_call().hidden
    calls = [run.next_call().with_hidden(_NOTHING)]
    for block in list(structure.blocks.values())[:-1]:
        run.reply(block.output_for(first))
        calls.append(run.next_call().with_hidden(_NOTHING))
    return calls, first, run


class Relay:
    """Takes the place of a Run, from any block on."""

    def __init__(self, calls: Iterable[Call], hidden: Tensor) -> None:
        self._calls, self._hidden = deque(calls), hidden

    def next_call(self) -> Call:
        hidden, self._hidden = self._hidden, _NOTHING
        return self._calls.popleft().with_hidden(hidden)

    def reply(self, output: Any) -> None:
        self._hidden = hidden_of(output)
