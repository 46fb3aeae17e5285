"""Times the calls of quantd.npu that are more than one operator, or that set a rare attribute."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import quantd.npu as torch_npu
import torch
from cases import BF16, Shape, tensor
from markdown_tables import milliseconds, print_heading, print_row
from timing import measure, timer_of
from torch import Tensor

_FP8 = torch_npu.float8_e4m3fn


def _calls(x: Tensor) -> dict[str, Callable[[], object]]:
    ends = torch.arange(1, 9) * len(x) // 8
    codes, _ = torch_npu.npu_dynamic_quant(x)
    down = torch_npu.npu_dynamic_mx_quant(x, axis=0, dst_type=_FP8)
    words, ones = codes.int(), torch.ones(x.shape[1])
    modes: dict[str, Callable[[], object]] = {
        "per tensor": partial(torch_npu.npu_dynamic_quant, x, quant_mode="pertensor"),
        "asymmetric, per tensor": partial(
            torch_npu.npu_dynamic_quant_asymmetric, x, quant_mode="pertensor"
        ),
        "min_scale": partial(torch_npu.npu_dynamic_block_quant, x, min_scale=50.0),
        "max_low_bound": partial(
            torch_npu.npu_dynamic_mx_quant, x, dst_type=_FP8, scale_alg=1, max_low_bound=1.0
        ),
    }
    whole: list[partial[Any]] = [
        partial(torch_npu.npu_grouped_dynamic_mx_quant, x, ends, dst_type=_FP8),
        partial(torch_npu.npu_dynamic_mx_quant_with_dual_axis, x, dst_type=_FP8),
        partial(torch_npu.npu_dynamic_block_mx_quant, x, dst_type=_FP8),
        partial(torch_npu.npu_anti_mx_quant, *down, axis=0),
        partial(torch_npu.npu_anti_quant, codes, ones, offset=ones),
        partial(torch_npu.npu_convert_weight_to_int4pack, words),
        partial(torch_npu.npu_format_cast, codes, 29),
    ]
    return {**modes, **{call.func.__name__: call for call in whole}}


def compare_npu_calls(shape: Shape, only: str, rounds: int) -> None:
    print_heading("Call", "Shape", "ms", "Times as long as npu_dynamic_quant")
    x = tensor(BF16, *shape)
    by_token = timer_of(partial(torch_npu.npu_dynamic_quant, x))
    for name, call in _calls(x).items():
        if re.search(only, name):
            seconds = measure({"own": timer_of(call), "by token": by_token}, rounds)
            ratio = f"{seconds['own'] / seconds['by token']:.1f}"
            print_row(name, shape, milliseconds(seconds["own"]), ratio)
