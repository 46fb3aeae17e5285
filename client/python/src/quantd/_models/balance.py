"""Moves a factor from each column of a layer's input to its weights, which keeps the product.

Columns that the input is loud in then get finer steps, and quantized activations lose their
outliers. The producer of the input takes the factor, so a loader sees an ordinary model.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from quantd._models import tokens
from quantd._models.layers import Layer, Matrix, largest_magnitude
from quantd._models.model import Call, Model, Part
from quantd._models.plan import Target, Targets
from quantd._models.sensitivity import Sensitivities
from quantd._models.structure import BlockStructure, Group, Norm, Rows

_LARGEST_FACTOR = 32.0
_FLOOR = 1e-6


@dataclass(frozen=True)
class Powers:
    """A column's factor is its input's energy to the first, over its weights' to the second."""

    of_input: float
    of_weights: float


WEIGHTS_ALONE = Powers(0.075, 0.25)
WITH_GROUPED_ACTIVATIONS = Powers(0.12, 0.25)
WITH_ACTIVATIONS = Powers(0.25, 0.25)


def _powers_for(target: Target) -> Powers | None:
    activations = target.activations
    # The error of FP8 with a scale from the token itself does not depend on the other columns.
    if activations and (activations.dtype != "float8_e4m3fn" or activations.is_static):
        return WITH_GROUPED_ACTIVATIONS if activations.group_size else WITH_ACTIVATIONS
    return WEIGHTS_ALONE if target.weights.bits == 4 else None


class Observation:
    """The inputs of a float block's matrices, over a few batches."""

    def __init__(self, block: Part, calls: Sequence[Call]) -> None:
        self.energies: dict[Layer, Tensor] = {}
        self.amaxes: dict[Layer, float] = {}
        for matrix in block.matrices:
            matrix.round_input = functools.partial(self._see, matrix)
        for call in calls:
            block.run(call)
        for matrix in block.matrices:
            matrix.round_input = None

    def _see(self, matrix: Matrix, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        energy = (rows * tokens.weights_of(rows)).float().square().sum(0)
        self.energies[matrix] = self.energies.get(matrix, 0) + energy
        self.amaxes[matrix] = max(self.amaxes.get(matrix, 0), largest_magnitude(rows))
        return x


def _factors(weights: Sequence[Tensor], energy: Tensor, powers: Powers, shared: Tensor) -> Tensor:
    """Columns with the same number in `shared` get the same factor."""
    squares = (weight.float().square() for weight in weights)
    spread = sum((s / s.mean(1, keepdim=True).clamp(min=1e-30)).sum(0) for s in squares)

    def pooled(values: Tensor) -> Tensor:
        sums = torch.bincount(shared.cpu(), values.cpu()).to(values)[shared]
        return (sums / sums.mean().clamp(min=1e-30)).clamp(min=_FLOOR)

    factors = pooled(energy) ** powers.of_input / pooled(spread) ** powers.of_weights
    return (factors / factors.median()).clamp(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)


class _Folding:
    def __init__(self, model: Model, sensitivities: Sensitivities) -> None:
        self._model, self._sensitivities = model, sensitivities
        self.floats: dict[str, Tensor] = {}

    def fold(self, group: Group, factors: Tensor) -> None:
        if isinstance(group.producer, Norm):
            taken = self._into_norm(group.producer, factors)
        else:
            assert group.producer is not None
            taken = self._into_rows(group.producer, factors)
        for matrix in group.matrices:
            matrix.weight.mul_(taken)

    def _replace(self, name: str, values: Tensor) -> Tensor:
        self.floats[name] = values.to(self._model.folder.dtype_of(name))
        return self._model.tensor(name).copy_(self.floats[name]).float()

    def _within_range(self, name: str | None, factors: Tensor) -> Tensor:
        """Keeps a tensor that is divided by the factors well inside the range of float16."""
        if name is None:
            return factors
        room = torch.finfo(self._model.folder.dtype_of(name)).max / 256
        return factors.maximum((self._model.tensor(name).abs().float() / room).clamp(max=1))

    def _into_norm(self, norm: Norm, factors: Tensor) -> Tensor:
        """Returns the factors that the norm's rounded weights really took."""
        factors = self._within_range(norm.bias, self._within_range(norm.weight, factors))
        before = self._model.tensor(norm.weight).float() + norm.offset
        stored = self._model.folder.dtype_of(norm.weight)
        vanishes = (before / factors - norm.offset).to(stored) == -norm.offset
        factors = torch.where(vanishes, 1, factors)
        after = self._replace(norm.weight, before / factors - norm.offset) + norm.offset
        factors = torch.where(vanishes, 1, before / after)
        if norm.bias:
            self._replace(norm.bias, self._model.tensor(norm.bias) / factors)
        return factors

    def _into_rows(self, rows: Rows, factors: Tensor) -> Tensor:
        matrix = rows.matrix
        by_row = factors.new_ones(len(matrix.weight)).index_put((rows.indices,), factors)
        if matrix.bias is not None and (bias := self._model.name_of(matrix.module, "bias")):
            by_row = self._within_range(bias, by_row)
            self._replace(bias, matrix.bias / by_row)
        matrix.weight.div_(by_row[:, None])
        if (output_gram := self._sensitivities.get(matrix)) is not None:
            width = output_gram.shape[1]
            runs = zip(output_gram.split(width), by_row.split(width), strict=True)
            for square, own in runs:
                square[:, : len(own)] *= own * own[:, None]
        return by_row[rows.indices]


def _keeps_range(model: Model, matrix: Matrix, amax: float, factors: Tensor) -> Tensor:
    """A float16 model must not overflow where it did not before."""
    room = torch.finfo(model.folder.dtype_of(matrix.name)).max / 8
    return factors.clamp(min=min(amax / room, 1))


def balance(
    model: Model,
    structure: BlockStructure,
    targets: Targets,
    observation: Observation,
    sensitivities: Sensitivities,
) -> dict[str, Tensor]:
    """Changes the loaded block. Returns the float tensors that changed, as they are stored."""
    folding = _Folding(model, sensitivities)
    for group in structure.groups + structure.within_experts:
        first, producer = group.matrices[0], group.producer
        touched = [*group.matrices, *([producer.matrix] if isinstance(producer, Rows) else [])]
        if producer is None or any(matrix.name not in targets for matrix in touched):
            continue
        powers, energy = _powers_for(targets[first.name]), observation.energies.get(first)
        if powers is None or energy is None:
            continue
        own = torch.arange(len(energy), device=energy.device)
        shared = producer.indices if isinstance(producer, Rows) else own
        factors = _factors([matrix.weight for matrix in group.matrices], energy, powers, shared)
        folding.fold(group, _keeps_range(model, first, observation.amaxes[first], factors))
    return folding.floats
