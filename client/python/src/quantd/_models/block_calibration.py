"""Quantizes one block's layers, in the order in which the data reaches them.

The float block runs first, and its inputs or outputs are kept at each layer. Then all batches run
through the quantized block, and wait at each layer while it is solved. A layer is so fitted to the
inputs that it will really get, and repairs what it can of the errors before it.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from quantd._models.balance import Observation, balance
from quantd._models.fitting import Sample, fit
from quantd._models.layers import Experts, Layer, Matrix, largest_magnitude
from quantd._models.model import Call, Model, Part, return_free_memory
from quantd._models.pausing import Paused, pause
from quantd._models.plan import Targets, formats_for, round_input
from quantd._models.rounding import WeightFormat
from quantd._models.sensitivity import Sensitivities
from quantd._models.structure import BlockStructure

_OBSERVED_BATCHES = 3
_BATCHES_BETWEEN_TRIMS = 16
# Fixed scales are for floats, which lose nothing by leaving room for louder text.
_ACTIVATION_HEADROOM = 2.0
# As far as the solver's search enlarges a block's scale.
_SCALE_HEADROOM = 1.75

# What each batch gives a layer, by the batch's number.
Inputs = Mapping[int, tuple[Tensor, ...]]


@dataclass
class BlockResult:
    tensors: dict[str, Tensor] = field(default_factory=dict)  # As the engine's writer reads them.
    # The ranges of the activations before any change, for the baseline of rounding to nearest.
    float_amaxes: dict[str, float] = field(default_factory=dict)
    fallbacks: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)


def _trimming(batches: Iterable[int]) -> Iterator[int]:
    for batch in batches:
        yield batch
        if (batch + 1) % _BATCHES_BETWEEN_TRIMS == 0:
            return_free_memory()


def _rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2)


def _covering(inputs: Iterable[Tensor]) -> float:
    return _ACTIVATION_HEADROOM * max(map(largest_magnitude, inputs), default=0)


class BlockCalibration:
    """The block is loaded. Of each list of calls, the last is held out."""

    def __init__(
        self,
        model: Model,
        block: Part,
        structure: BlockStructure,
        targets: Targets,
        sensitivities: Sensitivities,
    ) -> None:
        self._model, self._block, self._structure = model, block, structure
        self._targets, self._sensitivities = targets, sensitivities
        self._groups = {m: group.matrices for group in structure.groups for m in group.matrices}
        # From the float block, by batch. A layer has the narrower, and what the stream needs.
        self._exact_inputs: dict[Layer, list[Tensor]] = defaultdict(list)
        self._exact_outputs: dict[Layer, list[Tensor]] = defaultdict(list)
        self._drifts: list[Tensor] = []  # The float stream less the quantized one, so far.
        self._unsolved: dict[Matrix, WeightFormat] = {}
        self._held = 0
        self.result = BlockResult()

    def run(self, exact: list[Call], rounded: list[Call]) -> list[Any]:
        """Uses up the calls. Returns the float block's outputs, and then the quantized one's."""
        self._held = len(exact) - 1
        self._balance(exact[:_OBSERVED_BATCHES])
        self._unsolved = formats_for(self._block.matrices, self._targets, _SCALE_HEADROOM)
        if self._structure.stream_factors:
            self._drifts = [_rows(a.hidden - b.hidden) for a, b in zip(exact, rounded, strict=True)]
        with self._block.intercepted(self._record):
            outputs = [self._block.consume(exact.pop(0)) for _ in _trimming(range(len(exact)))]
        outputs += self._run_and_solve(rounded)
        for matrix in list(self._unsolved):
            self._solve_group(matrix, {})
        for cache in self._block.caches:
            for side, amax in cache.amaxes.items():
                self._note(f"{cache.name}:{side}_amax", _ACTIVATION_HEADROOM * amax)
        return outputs

    def _note(self, name: str, value: float) -> None:
        self.result.tensors[name] = torch.tensor([value], dtype=torch.float32)

    def _balance(self, calls: Sequence[Call]) -> None:
        for cache in self._block.caches:
            cache.forget()
        observation = Observation(self._block, calls)
        amaxes: dict[str, float] = {}
        for layer in self._block.layers:
            kinds = [[layer]] if isinstance(layer, Matrix) else [layer.ups, layer.downs]
            for alike in kinds:
                amax = max(observation.amaxes.get(matrix, 0) for matrix in alike)
                amaxes |= {f"{matrix.name}:input_amax": amax for matrix in alike}
        for cache in self._block.caches:
            amaxes |= {f"{cache.name}:{side}_amax": amax for side, amax in cache.amaxes.items()}
            cache.forget()
        self.result.float_amaxes = {name: _ACTIVATION_HEADROOM * a for name, a in amaxes.items()}
        self.result.tensors |= balance(
            self._model, self._structure, self._targets, observation, self._sensitivities
        )

    def _is_fitted_to_outputs(self, matrix: Matrix) -> bool:
        rows, columns = matrix.weight.shape
        is_alone = len(self._groups[matrix]) == 1
        return is_alone and (matrix in self._structure.stream_factors or rows < columns)

    def _record(self, layer: Layer, x: Tensor, *others: Tensor) -> Tensor:
        y = layer(x, *others)
        if layer not in self._structure.regular:
            return y
        by_outputs = isinstance(layer, Matrix) and self._is_fitted_to_outputs(layer)
        if by_outputs or layer in self._structure.stream_factors:
            self._exact_outputs[layer].append(_rows(y).clone())
        if isinstance(layer, Experts) or (not by_outputs and layer is self._groups[layer][0]):
            self._exact_inputs[layer].append(_rows(x))
        return y

    def _run_and_solve(self, calls: list[Call]) -> list[Any]:
        with self._block.intercepted(lambda layer, *inputs: pause((layer, inputs))):
            runs = [Paused(functools.partial(self._block.consume, call)) for call in calls]
            calls.clear()
            while waiting := {i: run for i, run in enumerate(runs) if not run.has_returned}:
                layer = min(
                    (run.value[0] for run in waiting.values()), key=self._block.layers.index
                )
                inputs = {i: run.value[1] for i, run in waiting.items() if run.value[0] is layer}
                if isinstance(layer, Experts):
                    self._solve_experts(layer, inputs)
                else:
                    self._solve_group(layer, inputs)
                exact = self._exact_outputs.pop(layer, [])
                for batch in _trimming(list(inputs)):
                    y = layer(*inputs.pop(batch))
                    if factor := self._structure.stream_factors.get(layer):
                        self._drifts[batch].add_(exact[batch] - _rows(y), alpha=factor)
                    runs[batch].resume(y)
        return [run.value for run in runs]

    def _solve_group(self, first: Matrix, inputs: Inputs) -> None:
        group = self._groups.get(first, [first])
        exact_inputs = self._exact_inputs.pop(first, None)
        if not any(matrix in self._unsolved for matrix in group):
            return

        def sample_of(batch: int) -> Sample:
            x = _rows(inputs[batch][0])
            if exact_inputs:
                return Sample(x, exact=exact_inputs[batch])
            if first not in self._exact_outputs:
                return Sample(x)
            wanted = self._exact_outputs[first][batch]
            if factor := self._structure.stream_factors.get(first):
                wanted = wanted.add(self._drifts[batch], alpha=1 / factor)
            bias = first.bias
            return Sample(x, wanted=wanted if bias is None else wanted - bias)

        self._reach(group, _covering(x for x, *_ in inputs.values()))
        self._solve(group, sample_of, list(inputs))

    def _routed(
        self, layer: Experts, index: int, inputs: Inputs, exact: Sequence[Tensor] | None
    ) -> dict[int, Sample]:
        """The tokens that the quantized model routes to an expert, as both models give them.

        Each batch has few, so all but the held-out ones are joined as batch 0.
        """
        pieces = defaultdict(list)
        for batch, (x, choices, shares) in inputs.items():
            routed, ranks = torch.where(choices == index)
            own_shares = shares[routed, ranks].float().abs()
            piece = x[routed], (exact[batch] if exact else x)[routed], own_shares
            pieces[batch if batch == self._held else 0].append(piece)
        joined = {batch: map(torch.cat, zip(*own, strict=True)) for batch, own in pieces.items()}
        return {b: Sample(x, exact=given, shares=s) for b, (x, given, s) in joined.items()}

    def _solve_experts(self, layer: Experts, inputs: Inputs) -> None:
        exact_inputs = self._exact_inputs.pop(layer, None)
        # A server quantizes the tokens once, for all experts.
        amax_of_all = _covering(x for x, *_ in inputs.values())
        output_gram = self._sensitivities.get(layer)
        amax = 0.0
        for index, expert in enumerate(layer.experts):
            ups = self._routed(layer, index, inputs, exact_inputs)
            wanted = {
                batch: linear(layer.inner(expert, sample.exact), expert.down.weight)
                for batch, sample in ups.items()
                if sample.exact is not None
            }
            self._reach(expert.ups, amax_of_all)
            self._solve(expert.ups, ups.__getitem__, list(ups))
            downs = {
                batch: Sample(layer.inner(expert, s.x), wanted=wanted[batch], shares=s.shares)
                for batch, s in ups.items()
            }
            amax = max(amax, _covering(sample.x for sample in downs.values()))
            self._reach([expert.down], amax)
            self._solve([expert.down], downs.__getitem__, list(downs), output_gram)
        # An expert that saw few tokens has not seen its loudest.
        self._reach(layer.downs, amax)

    def _reach(self, matrices: Sequence[Matrix], amax: float) -> None:
        """Sets up the rounding of their inputs."""
        for matrix in matrices:
            rounding = round_input(self._model, matrix, self._targets, amax)
            if rounding and rounding.needs_data:
                self._note(f"{matrix.name}:input_amax", amax)

    def _solve(
        self,
        matrices: Sequence[Matrix],
        sample_of: Callable[[int], Sample],
        batches: Sequence[int],
        output_gram: Tensor | None = None,
    ) -> None:
        """Replaces the weights of those that are still to be quantized."""
        by_rounding: dict[object, list[Matrix]] = defaultdict(list)
        for matrix in matrices:
            if matrix in self._unsolved:
                by_rounding[matrix.round_input].append(matrix)
        for alike in by_rounding.values():
            first = alike[0]

            def rounded(batch: int, first: Matrix = first) -> Sample:
                sample = sample_of(batch)
                return replace(sample, x=first.rounded(sample.x))

            formats = {matrix: self._unsolved.pop(matrix) for matrix in alike}
            output_grams = {m: self._sensitivities.get(m, output_gram) for m in alike}
            samples = (rounded(batch) for batch in batches if batch != self._held)
            held = rounded(self._held) if self._held in batches else None
            stored = self._model.folder.dtype_of(first.name)
            for matrix, found in fit(formats, stored, samples, held, output_grams).items():
                matrix.weight.copy_(found.weight)
                self.result.tensors |= {f"{matrix.name}:{p}": t for p, t in found.codes.items()}
                if scale := formats[matrix].attributes.get("global_scale"):
                    self._note(f"{matrix.name}:global_scale", scale)
                if found.is_fallback:
                    self.result.fallbacks.append(matrix.name)
                if found.tokens == 0:
                    self.result.unreached.append(matrix.name)
