"""Evaluates a calibration from its work files, beside rounding to nearest, before it is written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from quantd._models import evaluation
from quantd._models.model import Architecture, Model, Part
from quantd._models.plan import CACHE_ROUNDING, Targets, formats_for, round_input
from quantd._models.rounding import CODE_PARTS
from quantd._models.texts import Text
from quantd._models.work import Work


def _round_activations(
    model: Model, part: Part, targets: Targets, amax_of: Callable[[str], float]
) -> None:
    for matrix in part.matrices:
        round_input(model, matrix, targets, amax_of(f"{matrix.name}:input_amax"))
    for cache in part.caches:
        stored = model.folder.dtype_of(part.matrices[0].name)
        for side in cache.amaxes:
            amax = amax_of(f"{cache.name}:{side}_amax")
            cache.roundings[side] = CACHE_ROUNDING.reaching(amax, stored)


def _round_to_nearest(
    model: Model, part: Part, targets: Targets, amaxes: Mapping[str, float]
) -> None:
    for matrix, form in formats_for(part.matrices, targets, headroom=1).items():
        stored = model.folder.dtype_of(matrix.name)
        matrix.weight.copy_(form.decode(form.nearest(matrix.weight), len(matrix.weight), stored))
    _round_activations(model, part, targets, lambda name: amaxes.get(name, 0))


def _apply(model: Model, part: Part, targets: Targets, found: Mapping[str, torch.Tensor]) -> None:
    for name in filter(model.uses, found):
        model.tensor(name).copy_(found[name])
    for matrix in part.matrices:
        if matrix.name not in targets:
            continue
        form = targets[matrix.name].weights
        if (scale := found.get(f"{matrix.name}:global_scale")) is not None:
            form = form.with_global_scale(float(scale))
        names = {each: f"{matrix.name}:{each}" for each in CODE_PARTS}
        codes = {each: found[name] for each, name in names.items() if name in found}
        matrix.weight.copy_(
            form.decode(codes, len(matrix.weight), model.folder.dtype_of(matrix.name))
        )
    _round_activations(model, part, targets, lambda name: float(found.get(name, 0)))


def evaluate_work(
    device: torch.device,
    architecture: Architecture,
    targets: Targets,
    taps_caches: bool,
    work: Work,
    order: Sequence[int],
    texts: Sequence[Text],
    advance: Callable[[], None],
) -> dict[str, Any]:
    exact, calibrated, nearest = (
        Model(architecture, architecture.folder, device, evaluation.DTYPE, taps)
        for taps in (False, taps_caches, taps_caches)
    )

    def as_calibrated(index: int | None, part: Part) -> None:
        if index is None:
            _round_to_nearest(calibrated, part, targets, {})
        else:
            _apply(calibrated, part, targets, work.load("block", order.index(index), device))

    def as_nearest(index: int | None, part: Part) -> None:
        amaxes = {} if index is None else work.notes("block", order.index(index))["float_amaxes"]
        _round_to_nearest(nearest, part, targets, amaxes)

    variants = (
        evaluation.Variant(calibrated, as_calibrated),
        evaluation.Variant(nearest, as_nearest),
    )
    figures = evaluation.measure(exact, variants, texts, advance)
    return dict(zip(("evaluation", "nearest"), figures, strict=True))
