"""The parts of a model that quantization changes, behind one form for every architecture."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from quantd._models.rounding import Rounding
from quantd._models.stored import Place


def largest_magnitude(x: Tensor) -> float:
    return max(abs(float(end)) for end in x.aminmax()) if x.numel() else 0.0


class Matrix:
    """A linear layer, or one expert's. `name` is its weight's in the files."""

    def __init__(self, name: str, module: Any, place: Place) -> None:
        self.name, self.module, self._place = name, module, place
        self._leaf = place.path.rpartition(".")[2]
        self.round_input: Callable[[Tensor], Tensor] | None = None
        self.round_output: Callable[[Tensor], Tensor] | None = None

    @property
    def weight(self) -> Tensor:
        """[outputs, inputs], as a view of the model's own."""
        return self._place.within(getattr(self.module, self._leaf))

    @property
    def bias(self) -> Tensor | None:
        if self._place.expert is None:
            return self.module.bias
        biases = getattr(self.module, f"{self._leaf}_bias", None)
        return None if biases is None else biases[self._place.expert, slice(*self._place.rows)]

    def rounded(self, x: Tensor) -> Tensor:
        return self.round_input(x) if self.round_input and x.numel() else x

    def __call__(self, x: Tensor) -> Tensor:
        y = nn.functional.linear(self.rounded(x), self.weight, self.bias)
        return self.round_output(y) if self.round_output else y


@dataclass
class Expert:
    ups: list[Matrix]  # Gate and up, or the two in one, or up alone.
    down: Matrix


class Experts:
    """A mixture's routed experts, which transformers keeps in stacks."""

    def __init__(self, name: str, module: Any, places: Mapping[str, Place]) -> None:
        self.name, self.module = name, module
        matrices: dict[int | None, list[Matrix]] = defaultdict(list)
        in_order = sorted(
            places, key=lambda n: (places[n].path.endswith("down_proj"), places[n].rows)
        )
        for weight in in_order:
            matrices[places[weight].expert].append(Matrix(weight, module, places[weight]))
        self.experts = [Expert(matrices[i][:-1], matrices[i][-1]) for i in range(len(matrices))]
        self.ups = [up for expert in self.experts for up in expert.ups]
        self.downs = [expert.down for expert in self.experts]

    def inner(self, expert: Expert, x: Tensor) -> Tensor:
        """The input of the expert's down projection."""
        y = torch.cat([up(x) for up in expert.ups], dim=-1)
        return self.module._apply_gate(y) if self.module.has_gate else self.module.act_fn(y)

    def __call__(self, x: Tensor, choices: Tensor, shares: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            tokens, ranks = torch.where(choices == index)
            if len(tokens) == 0:
                continue
            y = expert.down(self.inner(expert, x[tokens]))
            if getattr(self.module, "has_post_expert_norm", False):
                y = self.module._apply_post_expert_norm(y, torch.full_like(tokens, index))
            total.index_add_(0, tokens, (y * shares[tokens, ranks, None]).to(total.dtype))
        return total


Layer = Matrix | Experts


def matrices_of(layer: Layer) -> list[Matrix]:
    return [layer] if isinstance(layer, Matrix) else layer.ups + layer.downs


class Cache:
    """Stands in for an attention module's KV cache, to see and to round its keys and values."""

    def __init__(self, name: str, module: nn.Module, argument: str) -> None:
        self.name = name
        self.forget()
        self.roundings: dict[str, Rounding] = {}
        module.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {argument: self}), with_kwargs=True
        )

    def forget(self) -> None:
        self.amaxes = {"k": 0.0, "v": 0.0}

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> tuple[Tensor, ...]:
        parts = {"k": keys, "v": values}
        for part, x in parts.items():
            self.amaxes[part] = max(self.amaxes[part], largest_magnitude(x.detach()))
        return tuple(self.roundings[p](x) if self.roundings else x for p, x in parts.items())


def _cache_argument(module: nn.Module) -> str | None:
    """None unless compressed-tensors gives this module scales for its cache."""
    projections = "k_proj", "v_proj", "qkv_proj", "kv_b_proj"
    if "attention" not in type(module).__name__.lower():
        return None
    if not any(hasattr(module, name) for name in projections):
        return None
    parameters = inspect.signature(module.forward).parameters
    names = "cache", "past_key_values", "past_key_value"
    return next((n for n in names if n in parameters), None)


def find_layers(network: nn.Module, places: Mapping[str, Place]) -> dict[str, Layer]:
    """By their modules' paths, in the model's order."""
    owned: dict[str, dict[str, Place]] = defaultdict(dict)
    for name, place in places.items():
        owner, _, leaf = place.path.rpartition(".")
        if leaf == "weight" or place.expert is not None:
            owned[owner][name] = place
    layers: dict[str, Layer] = {}
    for path, module in network.named_modules():
        # Falcon's own class only spells the same product differently.
        is_linear = type(module).forward is nn.Linear.forward or "FalconLinear" in str(type(module))
        if is_linear and owned[path]:
            name, place = next(iter(owned[path].items()))
            layers[path] = Matrix(name, module, place)
        elif hasattr(module, "has_gate") and any(p.expert == 0 for p in owned[path].values()):
            layers[path] = Experts(path, module, owned[path])
    return layers


def tap_caches(network: nn.Module, layers: Mapping[str, Layer]) -> dict[str, Cache]:
    """By their attention modules' paths. A cache's own name is that module's in the files."""
    caches = {}
    for path, module in network.named_modules():
        own = (layers.get(f"{path}.{name}") for name, _ in module.named_children())
        if (argument := _cache_argument(module)) and (layer := next(filter(None, own), None)):
            caches[path] = Cache(layer.name.rsplit(".", 2)[0], module, argument)
    return caches


def replace_forward(module: nn.Module, function: Callable[..., Any]) -> None:
    """`function` gets the module's arguments by position, however they were given."""
    signature = inspect.signature(module.forward)
    module.forward = lambda *args, **kwargs: function(
        *(signature.bind(*args, **kwargs).args if kwargs else args)
    )
