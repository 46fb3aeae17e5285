"""A transformers model that has the weights of only one block at a time."""

import contextlib
import ctypes
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto import modeling_auto

from quantd._errors import QuantdError, invalid
from quantd._models import layers
from quantd._models.layers import Cache, Layer, Matrix
from quantd._models.pausing import Paused, pause
from quantd._models.stored import Folder, find_places

# Is called in place of a layer, with the layer and its inputs.
Interceptor = Callable[..., Tensor]


@contextlib.contextmanager
def refusing(folder: Folder, what: str) -> Iterator[None]:
    """transformers and a model's own code may raise anything."""
    try:
        yield
    except (QuantdError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise invalid(
                f"{str(folder.path)!r} brings Python code of its own; if you trust that code, add "
                "--trust-remote-code"
            ) from None
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise invalid(
            f"transformers {transformers.__version__} cannot {what} {str(folder.path)!r} "
            f"({cause}); give a whole language model that it loads"
        ) from error


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Sets the caller's autograd mode and default device aside."""
    is_usual = torch.get_default_device().type == "cpu"  # Naming a default slows every call.
    device = contextlib.nullcontext() if is_usual else torch.device("cpu")
    with torch.inference_mode(False), torch.no_grad(), device:
        yield


def return_free_memory() -> None:
    """glibc leaves the gaps between PyTorch's tensors resident, and they grow with every block."""
    ctypes.CDLL(None).malloc_trim(0)


def choose_device(name: str | None) -> torch.device:
    if not name:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    count = {"cpu": 1, "cuda": torch.cuda.device_count()}.get(kind, 0)
    if not (index or "0").isdecimal() or int(index or 0) >= count:
        raise invalid(
            f"device is {name!r}, and PyTorch sees {torch.cuda.device_count()} GPUs; give cpu, or "
            "one of those, as in cuda:0"
        )
    return torch.device(name)


@dataclass(frozen=True)
class Architecture:
    """What the float model's folder says about how to build and feed it."""

    folder: Folder
    trust_remote_code: bool

    def _load(self, auto: Any) -> Any:
        options = {"local_files_only": True, "trust_remote_code": self.trust_remote_code}
        return auto.from_pretrained(self.folder.path, **options)

    def tokenizer(self) -> Any:
        with refusing(self.folder, "load the tokenizer of"):
            tokenizer = self._load(transformers.AutoTokenizer)
        # Without its files, some classes make a tokenizer that knows only the special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise invalid(f"{str(self.folder.path)!r} has no tokenizer; add the model's own files")
        return tokenizer

    def build(self, dtype: torch.dtype) -> Any:
        """The model with its buffers, and with parameters that take no memory."""
        with refusing(self.folder, "build"):
            config = self._load(transformers.AutoConfig)
            vars(config).pop("quantization_config", None)
            auto = self._auto_class(config)
            with nn.modules.module.register_module_parameter_registration_hook(_without_memory):
                network = auto.from_config(
                    config, dtype=dtype, trust_remote_code=self.trust_remote_code
                )
        return network.eval().requires_grad_(False)

    def _auto_class(self, config: Any) -> Any:
        named = set(config.architectures or ())
        if config.is_encoder_decoder:
            named = named or {config.model_type}
        elif named & set(modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.values()):
            return transformers.AutoModelForImageTextToText
        elif not named or any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in named):
            return transformers.AutoModelForCausalLM
        raise invalid(
            f"{str(self.folder.path)!r} is a {min(named)!r}, which does not predict the next token "
            "of a text; quantize it with `quantctl checkpoint`, and check it with "
            "`quantctl compare`"
        )


def _without_memory(_: nn.Module, __: str, parameter: nn.Parameter) -> nn.Parameter:
    return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), False)


@dataclass(frozen=True)
class Call:
    """The arguments with which the model calls a block."""

    block: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def hidden(self) -> Tensor:
        return self.args[0] if self.args else self.kwargs["hidden_states"]

    def with_hidden(self, hidden: Tensor) -> "Call":
        if self.args:
            return replace(self, args=(hidden, *self.args[1:]))
        return replace(self, kwargs=self.kwargs | {"hidden_states": hidden})


def hidden_of(output: Any) -> Tensor:
    """The residual stream in what a block returns."""
    return output if isinstance(output, Tensor) else output[0]


@dataclass
class Part:
    """A block, or all that lies outside the blocks."""

    module: Any
    paths: list[str] = field(default_factory=list)  # Of its parameters and stored buffers.
    layers: list[Layer] = field(default_factory=list)
    caches: list[Cache] = field(default_factory=list)
    interceptor: Interceptor | None = None

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for layer in self.layers for matrix in layers.matrices_of(layer)]

    def run(self, call: Call) -> Any:
        return self.consume(call.with_hidden(call.hidden.clone()))

    def consume(self, call: Call) -> Any:
        """For a call that is not used again, since some blocks write to their input."""
        return type(self.module).forward(self.module, *call.args, **call.kwargs)

    @contextlib.contextmanager
    def intercepted(self, interceptor: Interceptor) -> Iterator[None]:
        self.interceptor = interceptor
        try:
            yield
        finally:
            self.interceptor = None

    def add(self, layer: Layer) -> None:
        def forward(*inputs: Tensor) -> Tensor:
            return self.interceptor(layer, *inputs) if self.interceptor else layer(*inputs)

        self.layers.append(layer)
        layers.replace_forward(layer.module, forward)


def _find_blocks(network: Any, folder: Folder) -> tuple[str, nn.ModuleList]:
    depth = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    lists = [(p, m) for p, m in network.named_modules() if isinstance(m, nn.ModuleList) and len(m)]
    if not lists:
        raise invalid(
            f"{str(folder.path)!r} has no list of blocks to run one at a time; quantize it with "
            "`quantctl checkpoint`"
        )
    # A tower for images has blocks too.
    decoder = set(network.get_decoder().modules())

    def likelihood(entry: tuple[str, nn.ModuleList]) -> tuple[bool, bool, int]:
        _, blocks = entry
        return blocks in decoder, len(blocks) == depth, sum(p.numel() for p in blocks.parameters())

    return max(lists, key=likelihood)


class Model:
    """The architecture, with weights from `folder`."""

    def __init__(
        self,
        architecture: Architecture,
        folder: Folder,
        device: torch.device,
        dtype: torch.dtype,
        taps_caches: bool = False,
    ) -> None:
        self.folder, self.device, self.dtype = folder, device, dtype
        self.network = architecture.build(dtype)
        self._blanks = self.network.state_dict(keep_vars=True)
        self._places = find_places(folder, self.network)
        self._names = self._find_names()
        self._paths: dict[nn.Module, str] = {
            module: path for path, module in self.network.named_modules()
        }
        for module in self._paths:
            for leaf, buffer in module.named_buffers(recurse=False):
                setattr(module, leaf, buffer.to(device))

        prefix, blocks = _find_blocks(self.network, folder)
        self.blocks = [Part(module) for module in blocks]
        self.outside = Part(self.network)
        for index, module in enumerate(blocks):
            module.forward = lambda *args, _at=index, **kwargs: pause(Call(_at, args, kwargs))

        def part_of(path: str) -> Part:
            if not path.startswith(f"{prefix}."):
                return self.outside
            return self.blocks[int(path[len(prefix) + 1 :].partition(".")[0])]

        for path in self._names:
            part_of(path).paths.append(path)
        found = layers.find_layers(self.network, self._places)
        for path, layer in found.items():
            part_of(path).add(layer)
        for path, cache in layers.tap_caches(self.network, found).items() if taps_caches else ():
            part_of(path).caches.append(cache)

    @property
    def parts(self) -> list[Part]:
        return [*self.blocks, self.outside]

    def uses(self, name: str) -> bool:
        return name in self._places

    def path_of(self, module: nn.Module) -> str:
        return self._paths[module]

    def name_of(self, module: nn.Module, leaf: str) -> str | None:
        """The name in the files of a parameter that is one tensor there, and is not shared."""
        path = f"{self._paths[module]}.{leaf}"
        names = self._names.get(path, ())
        is_shared = sum(blank is self._blanks[path] for blank in self._blanks.values()) > 1
        return names[0] if len(names) == 1 and not is_shared else None

    def tensor(self, name: str) -> Tensor:
        """A view of what was loaded for a tensor of the files."""
        place = self._places[name]
        return place.within(self._get(place.path))

    def load_outside(self) -> None:
        self._load(self.outside.paths)

    def share_outside(self, other: "Model") -> None:
        """Keeps one copy of what is the same in both, since embeddings are large."""
        for path in self.outside.paths:
            if path in other._names and torch.equal(self._get(path), other._get(path)):
                self._set(path, other._get(path))

    @contextlib.contextmanager
    def loaded(self, index: int) -> Iterator[Part]:
        block = self.blocks[index]
        self._load(block.paths)
        try:
            yield block
        finally:
            for path in block.paths:
                self._set(path, self._blanks[path])
            return_free_memory()

    def _find_names(self) -> dict[str, list[str]]:
        """The tensors that make up each parameter, and each buffer that is stored."""
        names: dict[str, list[str]] = defaultdict(list)
        for name, place in self._places.items():
            names[place.path].append(name)
        tied = {id(self._blanks[path]): own for path, own in names.items()}
        for path, blank in self._blanks.items():
            if not blank.is_meta:
                continue
            names[path] = names[path] or tied.get(id(blank), [])
            if sum(self._places[n].within(blank).numel() for n in names[path]) != blank.numel():
                raise invalid(
                    f"{str(self.folder.path)!r} lacks the weights of {path!r}; give a whole model "
                    f"of the type {self.network.config.model_type!r}"
                )
        return dict(names)

    def _load(self, paths: Sequence[str]) -> None:
        read: dict[str, Tensor] = {}
        for path in paths:
            blank, names = self._blanks[path], self._names[path]
            if names[0] not in read:
                read[names[0]] = torch.empty_like(blank, device=self.device)
                for name in names:
                    self._places[name].within(read[names[0]]).copy_(self.folder.read(name))
            tensor = read[names[0]]
            self._set(path, nn.Parameter(tensor, False) if blank.is_meta else tensor)

    def _get(self, path: str) -> Tensor:
        return functools.reduce(getattr, path.split("."), self.network)

    def _set(self, path: str, tensor: Tensor) -> None:
        owner, _, leaf = path.rpartition(".")
        setattr(self.network.get_submodule(owner), leaf, tensor)


class Run:
    """Windows of tokens on their way through a model, whose own code runs between its blocks."""

    def __init__(self, model: Model, windows: Tensor) -> None:
        tokens = windows.to(model.device)
        self._paused = Paused(lambda: model.network(input_ids=tokens, use_cache=False).logits)
        self._replies: list[Any] = []

    def _go_on(self) -> Paused:
        if self._replies:
            self._paused.resume(self._replies.pop())
        return self._paused

    def reply(self, output: Any) -> None:
        """The model goes on only when more is asked of it, since logits take much memory."""
        self._replies.append(output)

    def has_ended(self) -> bool:
        return self._go_on().has_returned

    def next_call(self) -> Call:
        call: Call = self._go_on().value
        return call

    def take_logits(self) -> Tensor:
        paused = self._go_on()
        logits, paused.value = paused.value, None
        return logits
