"""The schemes that each loader is tested with. A name may have flags of quantctl after it."""

from typing import NamedTuple


class Forward(NamedTuple):
    """A forward pass through vLLM's own matrix products."""

    kernel: str  # A --linear-backend that runs on the CPU.
    error: float  # The largest error of the logits, over their norm. Wrong weights give about 1.


VLLM = {
    "FP8_DYNAMIC": Forward("torch", 0.15),
    "FP8_BLOCK": Forward("triton", 0.15),
    "W8A8": Forward("triton", 0.05),
    "W4A16": Forward("triton", 0.35),
    "MXFP8": Forward("emulation", 0.15),
    "W4A16_ASYM": Forward("triton", 0.35),
    "W4A16 --group-size 32": Forward("triton", 0.35),
    # All kernels of these need a GPU.
    "W8A16": None,
    "W4AFP8": None,
    "NVFP4A16": None,
    "MXFP4A16": None,
    "MXFP4": None,
    "W4A16 --set layers.1.self_attn=W8A16 --set o_proj=FP8_DYNAMIC": None,
}

VLLM_ASCEND = [
    "W8A8_DYNAMIC",
    "W8A8_MXFP8",
    "W4A4_MXFP4",
]
