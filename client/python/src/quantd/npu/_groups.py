"""torch_npu's group_index, which gives the row after each group of rows."""

import torch
from torch import Tensor

from quantd._errors import invalid


def group_of_each_row(group_index: Tensor, rows: int) -> Tensor:
    if group_index.dim() != 1 or len(group_index) == 0 or group_index.is_floating_point():
        shown = f"{group_index.dtype} {list(group_index.shape)}"
        raise invalid(f"group_index is {shown}; give one integer for each group")
    ends = group_index.long()
    is_valid = (ends.diff(prepend=ends.new_zeros(1)) >= 0).all() & (ends[-1] == rows)
    rule = "give the row after each group, never falling, and ending in the number of rows"
    if torch.compiler.is_compiling():
        torch._assert_async(is_valid, f"group_index is wrong; {rule}")
    elif not is_valid:
        raise invalid(f"group_index is {ends[:16].tolist()}, for {rows} rows; {rule}")
    return torch.searchsorted(ends, torch.arange(rows, device=ends.device), right=True)
