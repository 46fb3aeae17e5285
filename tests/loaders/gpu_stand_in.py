"""Makes vLLM choose its layers and kernels as on an H100, while its tensors stay on the CPU."""

import sys
from types import ModuleType
from unittest.mock import Mock

import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability

# These do not load without NVIDIA's driver.
for extension in ["vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C"]:
    sys.modules[extension] = ModuleType(extension)

for question in ["scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8", "group_gemm_supported"]:
    setattr(torch.ops._C, f"cutlass_{question}", lambda capability: True)
torch.ops._C.cutlass_scaled_mm_supports_fp4 = lambda capability: False

# Layers look these up as they are built, even if they then run their PyTorch form.
torch.ops._C.silu_and_mul = torch.ops._C.gelu_tanh_and_mul = None

torch.cuda.Stream = torch.cpu.Stream
torch.cuda.Event = torch.cpu.Event

# The compiler's passes name every kernel as they are imported, and an eager model uses none.
sys.modules["vllm.compilation.passes.pass_manager"] = Mock()

from vllm.platforms.cuda import NonNvmlCudaPlatform  # noqa: E402


class H100(NonNvmlCudaPlatform):
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def get_device_name(cls, device_id=0):
        return "NVIDIA H100"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 << 30

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 132


vllm.platforms.current_platform = H100()
