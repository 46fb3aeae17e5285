"""Calls into quantd-engine, which computes on the caller's own memory."""

import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from quantd._arrays import (
    allocator,
    as_it_lies,
    beside,
    dense_tensor,
    dtype_name,
    is_torch,
    may_be_carried,
    note_result,
    protocol_shape,
    stored_as,
)
from quantd._calls import Array, check_carriers, plain_attributes, wire_of
from quantd._errors import error_for

# An input's name, dtype and shape.
Spec = tuple[str, Any, Sequence[int]]


def engine() -> ModuleType:
    try:
        return importlib.import_module("quantd_engine")
    except ModuleNotFoundError:
        raise error_for(
            "FAILED_PRECONDITION",
            "computing in this process needs the package quantd-engine, which is the extra "
            "quantd[engine]; run `./dev wheel && pip install build/wheels/*.whl` in Quantd's "
            "repository, or call a server with quantd.Client",
        ) from None


class _Plan:
    """All that a call's dtypes, shapes and attributes decide."""

    def __init__(self, call: Any, in_torch: bool) -> None:
        self.call = call
        outputs = call.outputs()
        self.dtypes = [dtype for dtype, _ in outputs]
        self.stored = [stored_as(dtype, shape, in_torch) for dtype, shape in outputs]
        self.allocators = [allocator(dtype, shape) for dtype, shape in self.stored]
        self.has_carrier = any(map(may_be_carried, self.dtypes))


# Planning takes longer than computing a token.
@functools.lru_cache(maxsize=1024, typed=True)
def _plan(op: str, specs: tuple[Spec, ...], in_torch: bool, /, **attributes: object) -> _Plan:
    inputs = [(name, dtype_name(dtype), shape) for name, dtype, shape in specs]
    return _Plan(engine().PlannedCall(op, inputs, attributes), in_torch)


def torch_outputs(
    op: str, specs: Sequence[Spec], attributes: Mapping[str, object]
) -> Sequence[tuple[Any, Sequence[int]]]:
    """Checks a call, and gives the torch dtype and the shape of each output."""
    return _plan(op, tuple(specs), True, **plain_attributes(attributes)).stored


def _enqueue_on_gpu(
    op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object], device: Any
) -> list[Array] | None:
    """Computes on a GPU's current stream, without waiting. None if it has no kernel for this."""
    torch = sys.modules["torch"]
    # What is freed after the call is reused only by later work on the same stream.
    held: list[Array] = []

    def address_of(tensor: Array) -> int:
        held.append(tensor)
        return int(tensor.data_ptr())

    specs: list[Spec] = []
    sources: list[tuple[int, object]] = []
    for name, value in inputs.items():
        if value is None:
            continue
        # Groups decide what work there is, so the host must read them.
        if is_torch(value) and value.device == device and name not in ("group_list", "group_index"):
            dense = dense_tensor(name, value)
            specs.append((name, dense.dtype, tuple(protocol_shape(dense.dtype, dense.shape))))
            sources.append((address_of(dense), None))
        else:
            dtype, shape, data = wire_of(name, value)
            pinned = torch.empty(len(data), dtype=torch.uint8, device="cpu", pin_memory=True)
            pinned.numpy()[:] = data
            specs.append((name, dtype, tuple(shape)))
            sources.append((address_of(pinned.to(device, non_blocking=True)), data))
    plan = _plan(op, tuple(specs), True, **plain_attributes(attributes))
    results = [torch.empty(shape, dtype=dtype, device=device) for dtype, shape in plan.stored]
    with torch.cuda.device(device):
        is_enqueued = plan.call.enqueue_on_cuda(
            sources,
            list(map(address_of, results)),
            torch.cuda.current_stream().cuda_stream,
            lambda size: address_of(torch.empty(size, dtype=torch.uint8, device=device)),
        )
    return list(map(note_result, results, plan.dtypes)) if is_enqueued else None


def _compute_on_host(
    op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object], in_torch: bool
) -> tuple[list[Array], _Plan]:
    specs: list[Spec] = []
    sources: list[object] = []
    for name, value in inputs.items():
        if value is None:
            continue
        if (source := as_it_lies(value)) is not None:
            specs.append((name, value.dtype, value.shape))
        else:
            dtype, shape, source = wire_of(name, value)
            specs.append((name, dtype, tuple(shape)))
        sources.append(source)
    plan = _plan(op, tuple(specs), in_torch, **plain_attributes(attributes))
    results = [allocate() for allocate in plan.allocators]
    plan.call.run(sources, [result.data_ptr() for result in results] if in_torch else results)
    return results, plan


def compute(op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object]) -> list[Array]:
    check_carriers(op, inputs, attributes)
    like: Any = next(iter(inputs.values()), None)
    in_torch = is_torch(like)
    is_elsewhere = in_torch and not like.is_cpu
    # A build of torch for AMD's GPUs calls those CUDA too.
    is_on_gpu = is_elsewhere and like.is_cuda and sys.modules["torch"].version.cuda
    if is_on_gpu and (enqueued := _enqueue_on_gpu(op, inputs, attributes, like.device)):
        return enqueued
    results, plan = _compute_on_host(op, inputs, attributes, in_torch)
    if is_elsewhere:
        results = [beside(result, like) for result in results]
    return list(map(note_result, results, plan.dtypes)) if plan.has_carrier else results


def _needs_dispatcher(op: str, x: Array) -> bool:
    """Whether a tracer or autograd must see the call. The dispatcher is slower than a token."""
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or type(x) not in (torch.Tensor, torch.nn.Parameter)
        or x.is_meta
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or (op == "dtype_cast" and x.requires_grad)
    )


def run(op: str, inputs: Mapping[str, Array], attributes: Mapping[str, object]) -> list[Array]:
    first = next(iter(inputs.values()), None)
    if is_torch(first) and _needs_dispatcher(op, first):
        from quantd import torch_ops

        return torch_ops.dispatch(op, inputs, attributes)
    return compute(op, inputs, attributes)
