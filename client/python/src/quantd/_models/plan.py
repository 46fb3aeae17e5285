"""What the engine's plan asks of each layer."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from quantd._errors import invalid
from quantd._models.layers import Matrix, largest_magnitude
from quantd._models.model import Model
from quantd._models.rounding import Rounding, WeightFormat, global_scale_for

CACHE_ROUNDING = Rounding.described_by({"type": "float", "num_bits": 8})
# Fitted to such noisy inputs, a layer would learn to ignore whatever is faint in the calibration
# text, which other text may need.
_CROSS_DAMPING_AT_4_BITS = 6.0


@dataclass(frozen=True)
class Target:
    weights: WeightFormat
    activations: Rounding | None
    scale_group: str  # Those that share a global scale, if there is one.


# By the names of the weights.
Targets = Mapping[str, Target]


def read_targets(layers: str) -> dict[str, Target]:
    targets = {}
    for layer in json.loads(layers):
        activations = Rounding.described_by(layer["activations"]) if layer["activations"] else None
        is_noisy = activations is not None and activations.dtype in ("int4", "float4_e2m1")
        weights = WeightFormat(layer["attributes"], _CROSS_DAMPING_AT_4_BITS if is_noisy else None)
        targets[layer["name"]] = Target(weights, activations, layer["scale_group"])
    return targets


def check_followed(model: Model, order: Iterable[int], targets: Targets) -> None:
    """Layers outside the blocks, and those that text does not reach, are rounded to nearest."""
    inside = {matrix.name for index in order for matrix in model.blocks[index].matrices}
    known = {matrix.name for part in model.parts for matrix in part.matrices}
    for name, target in targets.items():
        needs_data = target.activations is not None and target.activations.needs_data
        if name not in inside and (needs_data or (model.uses(name) and name not in known)):
            raise invalid(
                f"calibration cannot follow the tokens to {name!r}; leave that layer in float with "
                "--ignore, or quantize this model with `quantctl checkpoint`"
            )


def formats_for(
    matrices: Sequence[Matrix], targets: Targets, headroom: float
) -> dict[Matrix, WeightFormat]:
    """For those that are quantized. A global scale lets block scales grow by `headroom`."""
    own = {matrix: targets[matrix.name] for matrix in matrices if matrix.name in targets}
    amaxes: dict[str, float] = {}
    for matrix, target in own.items():
        if group := target.scale_group:
            amaxes[group] = max(amaxes.get(group, 0), largest_magnitude(matrix.weight))
    return {
        matrix: target.weights.with_global_scale(global_scale_for(headroom * amaxes[group]))
        if (group := target.scale_group)
        else target.weights
        for matrix, target in own.items()
    }


def round_input(model: Model, matrix: Matrix, targets: Targets, amax: float) -> Rounding | None:
    """Makes the matrix round inputs of up to `amax` as a loader will, if it does."""
    target = targets.get(matrix.name)
    if target is None or target.activations is None:
        return None
    rounding = target.activations.reaching(amax, model.folder.dtype_of(matrix.name))
    matrix.round_input = rounding
    return rounding
