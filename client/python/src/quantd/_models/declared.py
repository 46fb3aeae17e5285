"""Makes a model round its activations as a compressed-tensors checkpoint declares."""

import re
from collections.abc import Mapping, Sequence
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


def _closeness(targets: Sequence[str], names: Sequence[str], classes: Sequence[str]) -> int:
    """As compressed-tensors ranks them: 3 for a name, 2 for an expression, 1 for a class."""
    if any(name in targets for name in names):
        return 3
    expressions = [target[3:] for target in targets if target.startswith("re:")]
    if any(re.match(expression, name) for expression in expressions for name in names):
        return 2
    return int(any(name in targets for name in classes))


def round_as_declared(model: Model, config: Mapping[str, Any]) -> None:
    folder = model.folder
    stored = folder.activation_scales()
    groups = list((config.get("config_groups") or {}).values())

    def group_of(names: Sequence[str], classes: Sequence[str]) -> Mapping[str, Any]:
        ranked = [(_closeness(group.get("targets", ()), names, classes), group) for group in groups]
        closeness, group = max(ranked, key=lambda each: each[0], default=(0, {}))
        is_ignored = _closeness(config.get("ignore") or (), names, classes)
        return group if closeness and not is_ignored else {}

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
        if name.endswith(".q_scale"):
            raise _refusal(folder, "quantizes the queries of its attention")
