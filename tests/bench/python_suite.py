"""Times the Python functions, which allocate their outputs, beside the kernels and the peers."""

from collections.abc import Iterable
from functools import partial

import ml_dtypes
import quantd
import torch
from cases import Case, Shape
from markdown_tables import milliseconds, print_heading, print_row
from peers import peer_timers
from timing import cpp_caller, measure, saved, timer_of
from torch import Tensor


def _as_numpy(tensor: Tensor) -> object:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def compare_in_process(work: Iterable[tuple[Case, Shape]], rounds: int, with_peers: bool) -> None:
    print_heading(
        "Case", "Shape", "torch, ms", "NumPy, ms", "Of the kernel", "Over the best peer", "Which is"
    )
    for case, shape in work:
        tensors = case.make_inputs(shape)
        arrays = {name: _as_numpy(tensor) for name, tensor in tensors.items()}
        function = getattr(quantd, case.op)
        ours = {
            library: timer_of(partial(function, **inputs, **case.attributes))
            for library, inputs in (("torch", tensors), ("NumPy", arrays))
        }
        peers = peer_timers(case, tensors) if with_peers else {}
        with saved(tensors) as file, cpp_caller(case, file) as caller:
            seconds = measure(ours | {"kernel": caller.timer("kernel")} | peers, rounds)
        best = min(peers, key=seconds.__getitem__, default=None)
        print_row(
            case.name,
            shape,
            milliseconds(seconds["torch"]),
            milliseconds(seconds["NumPy"]),
            f"{seconds['kernel'] / seconds['torch']:.0%}",
            f"{seconds[best] / seconds['torch']:.1f}x" if best else "",
            best or "",
        )
