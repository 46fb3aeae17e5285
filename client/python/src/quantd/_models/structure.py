"""Finds how a model's layers are connected, by trying it on a few tokens.

Nothing here relies on a layer's name. What a trial does not confirm is left out of the result, and
the steps that would need it are then skipped.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from quantd._errors import invalid
from quantd._models.layers import Experts, Layer, Matrix
from quantd._models.model import Call, Model, Part, Run, hidden_of

_TRIAL_TOKENS = 16
# A few roundings to bfloat16.
_NOISE = 0.02


@dataclass(frozen=True)
class Norm:
    """Multiplies by offset + weight, and adds any bias. Both are named as in the files."""

    weight: str
    bias: str | None
    offset: float


@dataclass(frozen=True)
class Rows:
    """Scaling the row `indices[k]` of the matrix scales the input's column k, and nothing else."""

    matrix: Matrix
    indices: Tensor


@dataclass
class Group:
    """Matrices that share an input, and what can take back a factor on each of its columns."""

    matrices: list[Matrix]
    producer: Norm | Rows | None = None


@dataclass(frozen=True)
class BlockStructure:
    # The layers that run once, on every token. The groups have all their matrices.
    regular: frozenset[Layer]
    groups: list[Group]
    within_experts: list[Group]  # Each expert's down projection, where up can take its factors.
    # Where the block adds a multiple of a layer's output to the residual stream.
    stream_factors: dict[Layer, float]
    # How many other values the block returns beside the stream, or None if it returns no tuple.
    extras: int | None

    def output_for(self, hidden: Tensor) -> Any:
        return hidden if self.extras is None else (hidden, *[None] * self.extras)


@dataclass(frozen=True)
class Structure:
    blocks: dict[int, BlockStructure]  # In the order in which they run.
    # Whether blocks pass nothing but the residual stream to one another, and that unchanged.
    is_chain: bool
    is_differentiable: bool  # False unless that was tried.


@dataclass(frozen=True)
class _Step:
    layer: Layer
    inputs: tuple[Tensor, ...]
    output: Tensor


def _is_close(x: Tensor, wanted: Tensor) -> bool:
    return bool((x - wanted).float().norm() <= _NOISE * wanted.float().norm())


def _is_same_memory(a: Tensor, b: Tensor) -> bool:
    return (a.data_ptr(), a.numel(), a.shape[-1:]) == (b.data_ptr(), b.numel(), b.shape[-1:])


def _row_guesses(rows: int, columns: int, heads: int) -> Iterator[Tensor]:
    """The usual ways in which a layer's rows lead to the columns of the next one's input."""
    column = torch.arange(columns)
    if rows == columns:
        yield column
    if rows == 2 * columns:  # Gate and up in one.
        yield from (column + columns, column)
    if not heads or columns % heads:
        return
    width = columns // heads
    head, within = column // width, column % width
    # Values that several heads share, alone or after the queries and the keys.
    for values in rows, (rows - columns) // 2:
        if values > 0 and values % width == 0 and heads % (values // width) == 0:
            yield rows - values + head // (columns // values) * width + within
    if rows > columns and rows % heads == 0:  # Each head's values after its keys.
        yield (head + 1) * (rows // heads) - width + within


def _trial_factors(count: int) -> Tensor:
    """Powers of two round nothing, so a match is exact. Large ones run into any clamp."""
    return 2.0 ** torch.randint(7, (count,), generator=torch.Generator().manual_seed(0))


def _within_experts(step: _Step) -> list[Group]:
    """All experts of a layer compute alike, so one is tried."""
    layer, x = step.layer, step.inputs[0]
    if not isinstance(layer, Experts):
        return []
    expert = layer.experts[0]
    up, width = expert.ups[-1], expert.down.weight.shape[1]
    if up.bias is not None or len(up.weight) != width:
        return []
    factors, plain = _trial_factors(width).to(x), layer.inner(expert, x)
    up.round_output = factors.mul
    scaled = layer.inner(expert, x)
    up.round_output = None
    if not torch.equal(scaled, plain * factors):
        return []
    rows = torch.arange(width, device=x.device)
    return [Group([each.down], Rows(each.ups[-1], rows)) for each in layer.experts]


class _Trial:
    """One block, on one small call."""

    def __init__(self, model: Model, block: Part, call: Call) -> None:
        self._model, self._block, self._call = model, block, call
        self._steps: list[_Step] = []
        self._norms: list[tuple[nn.Module, tuple[Any, ...], Tensor]] = []
        hooks = [
            module.register_forward_hook(lambda *seen: self._norms.append(seen))
            for module in block.module.modules()
            if getattr(getattr(module, "weight", None), "ndim", 0) == 1
        ]
        with block.intercepted(self._record):
            self.output = block.run(call)
        for hook in hooks:
            hook.remove()

    def is_differentiable(self) -> bool:
        hidden = self._call.hidden.clone().requires_grad_()
        try:
            with torch.enable_grad():
                output = hidden_of(self._block.run(self._call.with_hidden(hidden)))
                torch.autograd.grad(output.sum(), hidden)
        except RuntimeError:
            return False
        return True

    def _record(self, layer: Layer, *inputs: Tensor) -> Tensor:
        output = layer(*inputs)
        own_forward = type(layer.module).forward
        if isinstance(layer, Experts) and not _is_close(output, own_forward(layer.module, *inputs)):
            raise invalid(
                f"the experts of {layer.name!r} compute in a way that Quantd cannot follow; "
                "quantize this model with `quantctl checkpoint`"
            )
        self._steps.append(_Step(layer, inputs, output.clone()))
        return output

    def structure(self, tokens: int) -> BlockStructure:
        counts = Counter(step.layer for step in self._steps)
        steps = [
            step
            for step in self._steps
            if counts[step.layer] == 1
            and step.inputs[0].shape[:-1].numel() == tokens
            and not _is_routed(step.layer)
        ]
        groups: list[tuple[Tensor, Group]] = []
        for step in steps:
            if isinstance(step.layer, Matrix):
                shared = [group for x, group in groups if _is_same_memory(x, step.inputs[0])]
                if shared:
                    shared[0].matrices.append(step.layer)
                else:
                    groups.append((step.inputs[0], Group([step.layer])))
        earlier: Sequence[Matrix] = ()
        for x, group in groups:
            group.producer = self._find_norm(group, x) or self._find_rows(group, x, earlier)
            earlier = group.matrices
        return BlockStructure(
            frozenset(step.layer for step in steps),
            [group for _, group in groups],
            [group for step in steps for group in _within_experts(step)],
            self._stream_factors(steps),
            None if isinstance(self.output, Tensor) else len(self.output) - 1,
        )

    def _cancels(self, group: Group, x: Tensor, producer: nn.Module, rows: Tensor) -> bool:
        """Whether factors on the producer's output are wholly undone at the group's input."""
        factors = _trial_factors(int(rows.max()) + 1)[rows].to(x)
        matches = []

        def scale(_: nn.Module, __: object, y: Tensor) -> Tensor:
            return y * y.new_ones(y.shape[-1]).index_put((rows.to(y.device),), factors.to(y))

        def undo(layer: Layer, *inputs: Tensor) -> Tensor:
            if layer not in group.matrices:
                return layer(*inputs)
            matches.append(torch.equal((inputs[0] / factors).flatten(), x.flatten()))
            return layer(inputs[0] / factors)

        with producer.register_forward_hook(scale), self._block.intercepted(undo):
            output = self._block.run(self._call)
        return all(matches) and torch.equal(hidden_of(output), hidden_of(self.output))

    def _find_norm(self, group: Group, x: Tensor) -> Norm | None:
        for module, inputs, y in self._norms:
            is_source = isinstance(y, Tensor) and _is_same_memory(x, y)
            if is_source and self._cancels(group, x, module, torch.arange(x.shape[-1])):
                return self._as_norm(module, inputs, y)
        return None

    def _as_norm(self, module: Any, inputs: tuple[Any, ...], y: Tensor) -> Norm | None:
        own = dict(module.named_parameters())
        names = {leaf: self._model.name_of(module, leaf) for leaf in own}
        weight = names.get("weight")
        if not inputs or not weight or not all(names.values()) or own.keys() - {"weight", "bias"}:
            return None
        if own["weight"].shape != y.shape[-1:]:
            return None
        factors = (2.0 ** (torch.arange(y.shape[-1]) % 3)).to(y)
        for offset in 0.0, 1.0:
            scaled = {leaf: value * factors for leaf, value in own.items()}
            scaled["weight"] += offset * (factors - 1)
            if _is_close(torch.func.functional_call(module, scaled, inputs), y * factors):
                return Norm(weight, names.get("bias"), offset)
        return None

    def _find_rows(self, group: Group, x: Tensor, earlier: Sequence[Matrix]) -> Rows | None:
        heads = getattr(self._model.network.config.get_text_config(), "num_attention_heads", 0)
        for matrix in reversed(earlier):
            if matrix.bias is not None and not self._model.name_of(matrix.module, "bias"):
                continue
            for rows in _row_guesses(len(matrix.weight), x.shape[-1], heads or 0):
                if self._cancels(group, x, matrix.module, rows):
                    return Rows(matrix, rows.to(x.device))
        return None

    def _stream_factors(self, steps: Sequence[_Step]) -> dict[Layer, float]:
        """Fits what the block adds to the stream by the outputs of its layers."""
        before, after = self._call.hidden, hidden_of(self.output)
        steps = [step for step in steps if step.output.numel() == after.numel()]
        if not steps or before.shape != after.shape:
            return {}
        sizes = after.double().norm(dim=-1, keepdim=True).clamp(min=1e-30)

        def flat(x: Tensor) -> Tensor:
            return (x.double().reshape(after.shape) / sizes).flatten().cpu()

        added, outputs = flat(after) - flat(before), torch.stack([flat(s.output) for s in steps], 1)
        factors = torch.linalg.lstsq(outputs, added[:, None], driver="gelsd").solution[:, 0]
        rest = (added - outputs @ factors).norm()
        if not rest <= min(0.1 * added.norm(), _NOISE * flat(after).norm()):
            return {}
        counts = factors.abs() * outputs.norm(dim=0) > max(rest, 1e-3 * added.norm())
        return {s.layer: float(f) for s, f, c in zip(steps, factors, counts, strict=True) if c}


def _is_routed(layer: Layer) -> bool:
    """An expert that is a module of its own may get every token of a trial by chance."""
    return isinstance(layer, Matrix) and ".experts." in layer.name


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    def is_same(x: Any, y: Any) -> bool:
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            return bool(torch.equal(x, y))
        # Any other object could carry something from block to block.
        return x is y or (isinstance(x, int | float | str) and type(x) is type(y) and x == y)

    return len(a) == len(b) and all(map(is_same, a, b))


def _replays(
    model: Model,
    tokens: Tensor,
    blocks: dict[int, BlockStructure],
    seen: Sequence[tuple[list[Any], Tensor]],
    logits: Tensor,
) -> bool:
    """Whether the model does the same when each block's stream is all that it gets back."""
    try:
        run = Run(model, tokens)
        previous = run.next_call().hidden
        for structure, (arguments, hidden) in zip(blocks.values(), seen, strict=True):
            call = run.next_call()
            given = tree_leaves((call.args, call.kwargs))
            if not _are_same([call.hidden, *given], [previous, *arguments]):
                return False
            run.reply(structure.output_for(hidden))
            previous = hidden
        return _are_same([run.take_logits()], [logits])
    except (TypeError, AttributeError, KeyError):  # It used what was left out.
        return False


def survey(model: Model, windows: Tensor, tries_backward: bool = False) -> Structure:
    """Runs every block once, so whatever would stop the long work stops this instead."""
    tokens = windows[:1, :_TRIAL_TOKENS]
    run = Run(model, tokens)
    blocks: dict[int, BlockStructure] = {}
    seen = []
    is_differentiable = tries_backward
    while not run.has_ended():
        call = run.next_call()
        if call.block in blocks:
            raise invalid(
                f"{str(model.folder.path)!r} runs its block {call.block} more than once, which "
                "calibration cannot follow; quantize it with `quantctl checkpoint`"
            )
        arguments = tree_leaves((call.args, call.kwargs))
        with model.loaded(call.block) as block:
            trial = _Trial(model, block, call)
            if not hidden_of(trial.output).isfinite().all():
                raise invalid(
                    f"block {call.block} of {str(model.folder.path)!r} gives a NaN or an infinity; "
                    "the model is damaged, so get it again"
                )
            blocks[call.block] = trial.structure(tokens.numel())
            is_differentiable = is_differentiable and trial.is_differentiable()
            # The trials may have changed what this block leaves for later ones.
            output = block.run(call)
        seen.append((arguments, hidden_of(output)))
        run.reply(output)
    is_chain = _replays(model, tokens, blocks, seen, run.take_logits())
    if not is_chain:
        # What a producer gives may also reach a later block, where no trial has looked.
        for structure in blocks.values():
            for group in structure.groups:
                group.producer = None
    return Structure(blocks, is_chain, is_differentiable)
