"""A model folder's tensors, and where each belongs in the model that transformers builds."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from quantd._errors import invalid
from quantd._in_process import engine

_EXPERT = re.compile(r"(.*)\.(\d+)\.(gate_proj|up_proj|gate_up_proj|down_proj|w1|w2|w3)\.weight")
_ROLES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


class Folder:
    """Reads tensors by the names that a plan gives them. Quantized weights come as floats."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader = engine().ModelReader(os.fsencode(path))
        self.tensors: dict[str, Any] = {t["name"]: t for t in json.loads(self._reader.tensors())}
        self.config: dict[str, Any] = json.loads(self._reader.config())

    def dtype_of(self, name: str) -> torch.dtype:
        return getattr(torch, self.tensors[name]["dtype"])

    def read(self, name: str) -> Tensor:
        tensor = torch.empty(self.tensors[name]["shape"], dtype=self.dtype_of(name))
        self._reader.read(name, tensor.data_ptr())
        return tensor

    def activation_scales(self) -> dict[str, list[float]]:
        return dict(json.loads(self._reader.activation_scales()))

    def check_unchanged(self) -> None:
        self._reader.check_unchanged()


@dataclass(frozen=True)
class Place:
    """A parameter or a buffer, or some rows of one expert's matrix in a stack."""

    path: str
    expert: int | None = None
    rows: tuple[int, int] = (0, 0)
    is_transposed: bool = False

    def within(self, tensor: Tensor) -> Tensor:
        if self.expert is None:
            return tensor
        matrix = tensor[self.expert]
        return (matrix.T if self.is_transposed else matrix)[slice(*self.rows)]


def _expert_place(module: nn.Module, path: str, expert: int, role: str) -> Place | None:
    """None unless `module` holds stacks of experts."""
    stacks = {name: p for name, p in module.named_parameters(recurse=False) if p.ndim == 3}
    down, gate_up = stacks.get("down_proj"), stacks.get("gate_up_proj")
    leaf = role if role == "down_proj" or gate_up is None else "gate_up_proj"
    if down is None or leaf not in stacks or expert >= len(down):
        return None
    is_transposed = getattr(module, "is_transposed", None)
    if is_transposed is None:
        is_transposed = gate_up is not None and gate_up.shape[1] != 2 * down.shape[2]
    count = stacks[leaf].shape[2 if is_transposed else 1]
    halves = {"gate_proj": (0, count // 2), "up_proj": (count // 2, count)}
    rows = (0, count) if leaf == role else halves[role]
    return Place(f"{path}.{leaf}", expert, rows, is_transposed)


def find_places(folder: Folder, network: Any) -> dict[str, Place]:
    """By the tensors' names. Those that the model does not use are left out."""
    transforms = get_model_conversion_mapping(network)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    state = network.state_dict()
    modules = dict(network.named_modules())

    def place_of(name: str, stack: Any) -> Place | None:
        stored = stack["name"] if stack else name
        path, converted = rename_source_key(
            stored, renamings, converters, network.base_model_prefix, state
        )
        if expert := _EXPERT.fullmatch(name):
            # transformers has no rule for experts that it only knows as stacks.
            apart = _EXPERT.fullmatch(path)
            parent = apart[1] if apart else path.rpartition(".")[0]
            role = _ROLES.get(expert[3], expert[3])
            if parent in modules and (
                place := _expert_place(modules[parent], parent, int(expert[2]), role)
            ):
                return place
        if path not in state:
            return Place(name) if name in state else None
        if converted or stack:
            raise invalid(
                f"transformers rearranges {name!r} of {str(folder.path)!r} as it loads, which "
                "Quantd cannot follow; quantize this model with `quantctl checkpoint`"
            )
        return Place(path)

    places = {}
    for name, tensor in folder.tensors.items():
        if place := place_of(name, tensor["stack"]):
            wanted = list(place.within(state[place.path]).shape)
            if wanted != tensor["shape"]:
                raise invalid(
                    f"{name!r} in {str(folder.path)!r} has the shape {tensor['shape']}, but the "
                    f"model takes {wanted}; give folders of one and the same model"
                )
            places[name] = place
    return places
