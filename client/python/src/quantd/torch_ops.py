"""Importing this registers each operator as torch.ops.quantd.NAME, for PyTorch's compilers.

quantd's functions import it by themselves when they are traced.
"""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from quantd import _in_process, _operators
from quantd._arrays import dtype_name, protocol_shape
from quantd._calls import Array, check_carriers, literal_dtype
from quantd._errors import invalid
from quantd._symbolic import Outputs, Shape, present_shapes, symbolic_outputs

_LIBRARY = torch.library.Library("quantd", "DEF")
# The names of each operator's inputs, in order.
_INPUTS: dict[str, list[str]] = {}


def _declaration(parameter: inspect.Parameter) -> str:
    if parameter.kind != parameter.KEYWORD_ONLY:
        kind = "Tensor"
    else:
        kinds = {bool | None: "bool", int | None: "int", float | None: "float"}
        kind = kinds.get(parameter.annotation | None, "str")
    is_optional = parameter.default is None
    return f"{kind}? {parameter.name}=None" if is_optional else f"{kind} {parameter.name}"


def _as_returned(outputs: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _by_name(op: str, tensors: Sequence[Tensor | None]) -> dict[str, Tensor]:
    # The dispatcher leaves out the last arguments where they have their defaults.
    return {name: x for name, x in zip(_INPUTS[op], tensors, strict=False) if x is not None}


def _compute(op: str, *tensors: Tensor | None, **attributes: object) -> Any:
    return _as_returned(_in_process.compute(op, _by_name(op, tensors), attributes))


def _outputs(op: str, inputs: Mapping[str, Tensor], attributes: Mapping[str, object]) -> Outputs:
    def plan(shapes: Sequence[Shape]) -> Outputs:
        specs = [
            (name, x.dtype, tuple(protocol_shape(x.dtype, shape)))
            for (name, x), shape in zip(inputs.items(), shapes, strict=True)
        ]
        return _in_process.torch_outputs(op, specs, attributes)

    shapes = [x.shape for x in inputs.values()]
    if op not in ("dequantize", "quant_matmul"):
        return symbolic_outputs(plan, shapes)
    # Block scales follow their codes' sizes in a way that no trial finds.
    check_carriers(op, inputs, attributes)
    present = present_shapes(shapes)
    ((dtype, shape),) = plan(present)
    if op == "quant_matmul":
        axis = -2 if attributes.get("transpose_x2") else -1
        packing = shape[-1] // max(present[1][axis], 1)
        return [(dtype, [*shapes[0][:-1], shapes[1][axis] * packing])]
    as_cast = {"dtype": dtype, "input_dtype": attributes.get("input_dtype")}
    return _outputs("dtype_cast", {"x": inputs["x"]}, as_cast)


def _fake(op: str, *tensors: Tensor | None, **attributes: object) -> Any:
    inputs = _by_name(op, tensors)
    like = next(iter(inputs.values()))
    for name, x in inputs.items():
        if x.is_meta and not like.is_meta:
            raise invalid(f"{name} is on the meta device, and has no values; give a real tensor")
    outputs = _outputs(op, inputs, attributes)
    return _as_returned([like.new_empty(shape, dtype=dtype) for dtype, shape in outputs])


def _register(op: str) -> None:
    signature = inspect.signature(getattr(_operators, op))
    parameters = signature.parameters.values()
    _INPUTS[op] = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
    declarations = [_declaration(parameter) for parameter in parameters]
    if len(declarations) > len(_INPUTS[op]):
        declarations.insert(len(_INPUTS[op]), "*")
    count = _operators.OUTPUT_COUNTS[op]
    # A third output may depend on an attribute.
    returns = {1: "Tensor", 2: "(Tensor, Tensor)"}.get(count, "Tensor[]")
    _LIBRARY.define(f"{op}({', '.join(declarations)}) -> {returns}")
    _LIBRARY.impl(op, functools.partial(_compute, op), "CompositeExplicitAutograd")
    torch.library.register_fake(f"quantd::{op}", functools.partial(_fake, op), lib=_LIBRARY)


def _remember_dtype(ctx: Any, inputs: Sequence[Tensor], **_: object) -> None:
    ctx.input_dtype = str(inputs[0].dtype)


def _cast_back(ctx: Any, grad: Tensor) -> Tensor:
    # This is a cast too, so it has a gradient of its own.
    return torch.ops.quantd.dtype_cast(grad, dtype=ctx.input_dtype)


for _op in _operators.OUTPUT_COUNTS:
    _register(_op)
torch.library.register_autograd(
    "quantd::dtype_cast", _cast_back, setup_context=_remember_dtype, lib=_LIBRARY
)


def _tensor(op: str, name: str, value: Array) -> Tensor | None:
    dtype = getattr(torch, literal_dtype(name))
    if isinstance(value, float):
        # Written so, a number that changes from call to call is not compiled in.
        return torch.ones((), dtype=dtype, device="cpu") * value
    if isinstance(value, int | list | tuple):
        return torch.tensor(value, dtype=dtype, device="cpu")
    if value is None:
        return None
    return value if op == "dtype_cast" else torch.as_tensor(value).detach()


def dispatch(op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object]) -> list[Array]:
    """Makes a call through PyTorch's dispatcher, where tracers and autograd see it."""
    keywords = {
        name: dtype_name(value) if name.endswith("dtype") else value
        for name, value in attributes.items()
        if value is not None
    }
    tensors = {name: _tensor(op, name, value) for name, value in inputs.items()}
    outputs = getattr(torch.ops.quantd, op)(**tensors, **keywords)
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)
