"""Makes a model round its activations as a compressed-tensors checkpoint declares."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from quantd._errors import QuantdError, invalid
from quantd._models.layers import Matrix
from quantd._models.model import Model
from quantd._models.rounding import Rounding
from quantd._models.stored import Folder


def quantization_config(folder: Folder) -> dict[str, Any]:
    """Empty for a float model."""
    config = folder.config
    for holder in config, config.get("text_config") or {}:
        if found := holder.get("quantization_config") or holder.get("compression_config"):
            if found.get("quant_method") != "compressed-tensors":
                raise _refusal(folder, f"is quantized by the method {found.get('quant_method')!r}")
            if found.get("transform_config"):
                raise _refusal(folder, "has a transform_config")
            return dict(found)
    if any(tensor["quantized"] for tensor in folder.tensors.values()):
        raise _refusal(folder, "is quantized in another layout")
    return {}


def _refusal(folder: Folder, fault: str) -> QuantdError:
    return invalid(
        f"{str(folder.path)!r} {fault}, which `evaluate` cannot run; give a compressed-tensors "
        "checkpoint without that, or check the weights alone with `quantctl compare`"
    )


def _best_target(
    targets: Iterable[str], names: Sequence[str], classes: Sequence[str]
) -> str | None:
    """As compressed-tensors ranks them: names, expressions and classes, each by the alphabet."""
    ordered = sorted(targets)
    matches = [t for t in ordered if t in names]
    matches += [t for t in ordered if t[:3] == "re:" and any(re.match(t[3:], n) for n in names)]
    matches += [t for t in ordered if t in classes]
    return matches[0] if matches else None


def round_as_declared(model: Model, config: Mapping[str, Any]) -> None:
    folder = model.folder
    stored = folder.activation_scales()
    groups: dict[str, Mapping[str, Any]] = {
        target: group
        for group in (config.get("config_groups") or {}).values()
        for target in group.get("targets", ())
    }

    def group_of(names: Sequence[str], classes: Sequence[str]) -> Mapping[str, Any]:
        target = _best_target(groups, names, classes)
        is_ignored = _best_target(config.get("ignore") or (), names, classes)
        return groups[target] if target and not is_ignored else {}

    def rounding(arguments: Mapping[str, Any] | None, prefix: str) -> Rounding | None:
        if not arguments:
            return None
        described = Rounding.described_by(arguments)
        if not described.needs_data:
            return described
        name = f"{prefix}_{'global_scale' if described.has_global_scale else 'scale'}"
        if name not in stored:
            raise invalid(f"{str(folder.path)!r} lacks the tensor {name!r}; quantize it again")
        points = () if described.is_symmetric else stored.get(f"{prefix}_zero_point", ())
        return replace(described, scales=tuple(stored[name]), zero_points=tuple(points))

    def set_up(matrix: Matrix) -> None:
        module = matrix.name.removesuffix(".weight")
        names = module, model.path_of(matrix.module)
        group = group_of(names, ["Linear", type(matrix.module).__name__])
        if group.get("weights") and not folder.tensors[matrix.name]["quantized"]:
            return
        matrix.round_input = rounding(group.get("input_activations"), f"{module}.input")
        matrix.round_output = rounding(group.get("output_activations"), f"{module}.output")

    followed = set()
    for part in model.parts:
        for matrix in part.matrices:
            set_up(matrix)
            followed.add(matrix.name)
        for cache in part.caches:
            for side in "k", "v":
                if found := rounding(config["kv_cache_scheme"], f"{cache.name}.{side}"):
                    cache.roundings[side] = found
    for name, tensor in folder.tensors.items():
        is_skipped = tensor["quantized"] and model.uses(name) and name not in followed
        if is_skipped and group_of([name.removesuffix(".weight")], ["Linear"]).get(
            "input_activations"
        ):
            raise _refusal(folder, f"quantizes the input of {name!r}")
    for name in stored:
        if name.endswith(".q_scale") and not model.uses(name):
            raise _refusal(folder, "quantizes the queries of its attention")
