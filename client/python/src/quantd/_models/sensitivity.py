"""Asks what the model's output feels, by one backward pass through the float model.

The labels are drawn from the model's own predictions. The gradients' second moments are then the
curvature of the KL divergence, which is the figure that calibration is judged by.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import quantd
from quantd._models import tokens
from quantd._models.chain import rehearse
from quantd._models.layers import Layer
from quantd._models.model import Call, Model, Part, Run, hidden_of
from quantd._models.progress import Progress
from quantd._models.structure import BlockStructure, Structure
from quantd._models.work import Work

# What a block takes here, where its calibration takes CALIBRATION_COST.
FORWARD_COST, BACKWARD_COST, CALIBRATION_COST = 1, 2, 13
# The most rows whose errors may make up for one another, in a layer as wide as the stream or
# narrower, and in a wider one.
COUPLED_ROWS, COUPLED_WIDE_ROWS = 1024, 256
_TOKENS_AT_ONCE = 64
_STAGE = "Weighing the layers"

# For each layer, calibrated_quant's output_gram.
Sensitivities = Mapping[Layer, Tensor]


def coupled_rows(rows: int, stream_width: int) -> int:
    return min(rows, COUPLED_ROWS if rows <= stream_width else COUPLED_WIDE_ROWS)


def _logit_gradients(logits: Tensor, generator: torch.Generator) -> Tensor:
    gradients = torch.empty_like(logits)
    for given, gradient in zip(
        *(x.flatten(0, -2).split(_TOKENS_AT_ONCE) for x in (logits, gradients)), strict=True
    ):
        chances = given.float().softmax(-1)
        sums = chances.cumsum(-1)
        dice = torch.rand(len(chances), 1, generator=generator, dtype=torch.float32)
        drawn = dice.to(sums) * sums[:, -1:]
        labels = torch.searchsorted(sums, drawn).clamp(max=chances.shape[1] - 1)
        gradient.copy_(chances.scatter_(1, labels, chances.gather(1, labels) - 1))
    return gradients


def _stream_gradient(run: Run, last: BlockStructure, hidden: Tensor, seed: int) -> Tensor:
    with torch.enable_grad():
        run.reply(last.output_for(hidden.requires_grad_()))
        logits = run.take_logits()
    gradients = _logit_gradients(logits.detach(), torch.Generator().manual_seed(seed))
    return torch.autograd.grad(logits, hidden, gradients)[0]


class _Collector:
    """Sums up the gradients at the outputs of one block's layers."""

    def __init__(self, structure: BlockStructure, stream_width: int) -> None:
        self._regular, self._stream_width = structure.regular, stream_width
        self._squares: dict[Layer, dict[int, Tensor]] = defaultdict(dict)

    def watch(self, layer: Layer, *inputs: Tensor) -> Tensor:
        output = layer(*inputs)
        if layer in self._regular and output.requires_grad:
            output.register_hook(functools.partial(self._add, layer))
        return output

    def _add(self, layer: Layer, gradient: Tensor) -> None:
        gradient = gradient.flatten(0, -2).nan_to_num(0, 0, 0)
        factors = tokens.weights_of(gradient)
        squares = self._squares[layer]
        width = coupled_rows(gradient.shape[1], self._stream_width)
        for index, run in enumerate(gradient.split(width, dim=1)):
            squares[index] = quantd.gram(run * factors, squares.get(index))

    def tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for layer, squares in self._squares.items():
            width = len(squares[0])
            padded = (torch.nn.functional.pad(s, (0, width - len(s))) for s in squares.values())
            tensors[layer.name] = torch.cat(list(padded))
        return tensors


def _repeatable_attention(hidden: Tensor) -> Any:
    """The GPU's fused kernels sum their gradients in an order that changes from run to run."""
    return sdpa_kernel(SDPBackend.MATH) if hidden.is_cuda else contextlib.nullcontext()


def _backward(
    block: Part, structure: BlockStructure, calls: Sequence[Call], gradients: list[Tensor]
) -> dict[str, Tensor]:
    """Turns the gradients at the block's output into those at its input."""
    collector = _Collector(structure, calls[0].hidden.shape[-1])
    for index, call in enumerate(calls):
        hidden = call.hidden.requires_grad_()
        with torch.enable_grad(), _repeatable_attention(hidden), block.intercepted(collector.watch):
            output = hidden_of(block.run(call))
        gradients[index] = torch.autograd.grad(output, hidden, gradients[index])[0]
    return collector.tensors()


def _forward(
    model: Model, calls: Sequence[Sequence[Call]], work: Work, progress: Progress
) -> list[Tensor]:
    """Adds each block's input to the first one's in `work`, and returns the last one's output."""
    start = work.latest("inputs") or 0
    progress.skip(FORWARD_COST * start)
    streams = work.load_streams("inputs", start, model.device)
    for at in range(start, len(calls)):
        with model.loaded(calls[at][0].block) as block:
            for i, call in enumerate(calls[at]):
                streams[i] = hidden_of(block.consume(call.with_hidden(streams[i])))
        work.save_streams("inputs", at + 1, streams)
        progress.advance(_STAGE, FORWARD_COST)
    return streams


def measure(
    model: Model, structure: Structure, batches: Sequence[Tensor], work: Work, progress: Progress
) -> None:
    """Leaves a file for each block in `work`, and goes on from where an earlier run stopped."""
    blocks = list(structure.blocks.values())
    by_batch, firsts, runs = zip(*(rehearse(model, structure, b) for b in batches), strict=True)
    calls = list(zip(*by_batch, strict=True))
    if (done := work.latest("gradients", min)) is None:
        work.save_streams("inputs", 0, firsts)
        gradients = _forward(model, calls, work, progress)
        for i, run in enumerate(runs):
            gradients[i] = _stream_gradient(run, blocks[-1], gradients[i], seed=i)
        done = len(blocks)
    else:
        gradients = work.load_streams("gradients", done, model.device)
        progress.skip(FORWARD_COST * len(blocks) + BACKWARD_COST * (len(blocks) - done))
    del firsts, runs
    for at in reversed(range(done)):
        inputs = work.load_streams("inputs", at, model.device)
        given = [call.with_hidden(x) for call, x in zip(calls[at], inputs, strict=True)]
        with model.loaded(given[0].block) as block:
            work.save("sensitivity", at, _backward(block, blocks[at], given, gradients))
        del inputs, given
        work.save_streams("gradients", at, gradients)
        work.remove("gradients", at + 1)
        work.remove("inputs", at + 1)
        progress.advance(_STAGE, BACKWARD_COST)
    work.remove("inputs", 0)


def load(work: Work, at: int, block: Part, device: torch.device) -> Sensitivities:
    tensors = work.load("sensitivity", at, device)
    return {layer: tensors[layer.name] for layer in block.layers if layer.name in tensors}
