"""Starts vllm-ascend as its worker does, with no NPU and no CANN. Its tensors stay on the CPU."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import torch
import triton.language.extra
import vllm.platforms


def stand_in_for(module):
    sys.modules[module] = MagicMock(__spec__=ModuleSpec(module, None), __path__=[])
    return sys.modules[module]


torch_npu = stand_in_for("torch_npu")
triton.language.extra.cann = stand_in_for("triton.language.extra.cann")
stand_in_for("triton.language.extra.cann.extension")

torch.npu = torch_npu.npu
torch.Tensor.npu = lambda tensor: tensor
# It changes how the device stores a tensor, but neither its shape nor its values.
torch_npu.npu_format_cast = lambda tensor, *_, **__: tensor


def start():
    from vllm_ascend.platform import NPUPlatform

    NPUPlatform.device_type, NPUPlatform.dispatch_key = "cpu", "CPU"
    vllm.platforms.current_platform = NPUPlatform()
    NPUPlatform.pre_register_and_update()

    from vllm_ascend import utils
    from vllm_ascend.distributed import parallel_state

    utils.adapt_patch()
    utils.register_ascend_customop()
    # Experts do without this group of NPUs if it has no communicator.
    parallel_state._MC2 = object()


start()
