"""Times quant_matmul beside each form that the same layer can take in PyTorch.

A peer gets its weight and its input prepared beforehand. The calls take turns among several
weights, as a model's do, so that none stays in the cache.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import quantd
import torch
import torch_peers
from cases import BF16, E2M1, Call
from markdown_tables import milliseconds, print_heading, print_row
from timing import measure, seconds_of, timer_of
from torch import Tensor
from torch.nn.functional import linear
from torch_peers import E4M3

_ELEMENTS_IN_ALL = 100_000_000
# Beyond this share of the result's size, a peer computes something else.
_MOST_ERROR = 0.01


class Size(NamedTuple):
    tokens: int
    depth: int
    columns: int


@dataclass(frozen=True)
class Layer:
    name: str
    dtype: str
    is_mx: bool = False
    is_transposed: bool = True  # The weight is [N, K].

    def quantize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the codes, the scales, and the values that they stand for."""
        carried = "int4" if self.dtype == "int4" else None
        operator = quantd.dynamic_mx_quant if self.is_mx else quantd.dynamic_quant
        codes, scales = operator(x, dtype=self.dtype)
        axis = -1 if self.is_mx else 0
        return codes, scales, quantd.dequantize(codes, scales, axis=axis, input_dtype=carried)


LAYERS = [
    Layer("quant_matmul W8A8", "int8"),
    Layer("quant_matmul W8A8, [K, N]", "int8", is_transposed=False),
    Layer("quant_matmul W4A4", "int4"),
    Layer("quant_matmul FP8", E4M3),
    Layer("quant_matmul MXFP8", E4M3, is_mx=True),
    Layer("quant_matmul MXFP4", E2M1, is_mx=True),
]


def _scaled_integers(x: Tensor, w: Tensor, x_scales: Tensor, w_scales: Tensor) -> Tensor:
    return (torch._int_mm(x, w.t()) * w_scales * x_scales[:, None]).bfloat16()


def _on_onednn(x: Tensor, w: Tensor, x_scales: Tensor, w_scales: Tensor) -> Call:
    packed, zeros = torch.ops.onednn.qlinear_prepack(w, None), torch.zeros(len(w), dtype=torch.long)
    shifted = (x.int() + 128).byte()
    rest: tuple[object, ...] = w_scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    product = torch.ops.onednn.qlinear_pointwise
    return lambda: product(shifted, 1.0, 128, packed, *rest) * x_scales[:, None]


def _forms(layer: Layer, x: Tensor, w: Tensor) -> Iterator[tuple[str, Callable[[], Call]]]:
    """Each contestant's name, and what makes its call on a fresh copy of the weight."""
    x_codes, x_scales, x_values = layer.quantize(x)
    w_codes, w_scales, w_values = layer.quantize(w)
    carried = "int4" if layer.dtype == "int4" else None
    stored = w_codes if layer.is_transposed else w_codes.t().contiguous()
    options: dict[str, Any] = {"x1_dtype": carried, "x2_dtype": carried, "dtype": BF16}
    options |= {"pertoken_scale": x_scales, "transpose_x2": layer.is_transposed}
    ours = partial(quantd.quant_matmul, x_codes, scale=w_scales, **options)
    yield "float32 linear", lambda: partial(linear, x_values, w_values.clone())
    yield "Quantd", lambda: partial(ours, stored.clone())
    if len(x) <= 16 or torch_peers.has_products_for(BF16):
        yield "bfloat16 linear", lambda: partial(linear, x_values.bfloat16(), w_values.bfloat16())
    if not layer.dtype.startswith("int"):
        return
    a, b = (quantd.dtype_cast(c, dtype="int8", input_dtype=carried) for c in (x_codes, w_codes))
    yield "oneDNN qlinear", lambda: _on_onednn(a, b, x_scales, w_scales)
    if len(x) <= 16 or torch.cpu._is_vnni_supported():
        yield "_int_mm", lambda: partial(_scaled_integers, a, b.clone(), x_scales, w_scales)
    if len(x) <= 16:
        halves, weight_only = x_values.bfloat16(), torch._weight_int8pack_mm
        yield (
            weight_only.__name__,
            lambda: partial(weight_only, halves, b.clone(), w_scales.bfloat16()),
        )


def _in_turns(calls: Iterable[Call]) -> Call:
    turns = itertools.cycle(list(calls))
    return lambda: next(turns)()


def compare_products(work: Iterable[tuple[Layer, Size]], rounds: int) -> None:
    print_heading(
        "Layer", "Tokens", "K x N", "ms", "Over the best peer", "Which is", "Left out as wrong"
    )
    for layer, (tokens, depth, columns) in work:
        x, w = torch.randn(tokens, depth), torch.randn(columns, depth)
        copies = -(-_ELEMENTS_IN_ALL // w.numel())
        calls: dict[str, Call] = {}
        wrong = []
        for name, make in _forms(layer, x, w):
            result: Any = make()()
            if not calls:
                wanted = result
            if (result - wanted).norm() > _MOST_ERROR * wanted.norm():
                wrong.append(name)
                continue
            calls[name] = _in_turns(make() for _ in range(copies))
            for _ in range(copies if tokens <= 16 else 1):
                seconds_of(calls[name])
        seconds = measure({name: timer_of(call) for name, call in calls.items()}, rounds)
        ours = seconds.pop("Quantd")
        best = min(seconds, key=seconds.__getitem__)
        ratio = f"{seconds[best] / ours:.1f}x"
        print_row(
            layer.name,
            tokens,
            f"{depth} x {columns}",
            milliseconds(ours),
            ratio,
            best,
            ", ".join(wrong),
        )
