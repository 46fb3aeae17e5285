"""Reads the kernels' machine code, for what makes them fast and no result can show."""

import os
import re
import subprocess
from importlib.metadata import files
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[3] / "build/device/cuda/libquantd_cuda_kernels.a"


def dump(option):
    tools = {
        file.name: Path(file.locate())
        for package in ("nvidia-cuda-cuobjdump", "nvidia-cuda-nvdisasm")
        for file in files(package)
    }
    environment = os.environ | {"NVDISASM_PATH": str(tools["nvdisasm"].parent)}
    return subprocess.check_output(
        [tools["cuobjdump"], option, KERNELS], env=environment, text=True
    )


@pytest.fixture(scope="module")
def disassembly():
    return subprocess.check_output(["c++filt"], input=dump("--dump-sass"), text=True)


@pytest.fixture(scope="module", params=["sm_80", "sm_90"])
def chip(request):
    return request.param


@pytest.fixture(scope="module")
def instructions(disassembly, chip):
    """Looks up the instructions of each kernel whose signature matches a pattern."""
    kernels = {}
    for section in disassembly.split("code for ")[1:]:
        for function in section.split("Function : ")[1:] if section.startswith(chip) else []:
            signature, _, body = function.partition("\n")
            kernels[signature] = re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*)", body)

    def find(pattern):
        found = {name: " ".join(used) for name, used in kernels.items() if re.search(pattern, name)}
        assert found, f"no kernel for {chip} matches {pattern}"
        return found

    return find


def without(kernels, instruction):
    return [name for name, used in kernels.items() if not re.search(instruction, used)]


def test_every_value_stays_in_a_register(instructions):
    kernels = instructions("Kernel")
    assert not [name for name, used in kernels.items() if re.search(r"\b(LDL|STL)\b", used)]


# A kernel has a branch for each dtype, so each must add its share: a tile of four chunks takes
# eight accesses in 32 bits, and four in 16.
FLOAT_TILES = 8 + 4 + 4


@pytest.mark.parametrize(
    ("kernel", "instruction", "least"),
    [
        ("QuantizeKernel<", "LDG.E.128", 2 * FLOAT_TILES),  # Again for a true division.
        ("ConvertKernel.*Spread", "LDG.E.128", FLOAT_TILES),
        ("QuantizeBlocksKernel", "LDG.E.128", FLOAT_TILES + 8),  # With smooth_scales.
        ("QuantizeRowsKernel", "LDG.E.128", 2 * FLOAT_TILES),  # Again for the earlier rounds.
        ("QuantizeMxKernel", "LDG.E.128", FLOAT_TILES),
        ("FindAmaxKernel.*Spread", "LDG.E.128", FLOAT_TILES),
        ("DequantizeKernel<", "STG.E.128", FLOAT_TILES),
        ("ConvertKernel.*Spread", "STG.E.128", FLOAT_TILES + 2 * 8 + 2 * 4),  # With integers.
        ("WidenKernel", "STG.E.128", 4 * 4),
    ],
)
def test_tiled_kernels_move_16_bytes_at_once(instructions, kernel, instruction, least):
    for name, used in instructions(kernel).items():
        assert used.count(instruction) >= least, name


@pytest.mark.parametrize("instruction", [r"HMMA\.16816\.F32", r"LDSM\.16\.M88\.4", "LDGSTS"])
def test_flat_quant_feeds_the_tensor_cores_from_shared_memory(instructions, instruction):
    assert not without(instructions("FusedKernel"), instruction)
    assert not without(instructions("TransformKernel"), instruction)


def test_the_fused_kernel_copies_16_bytes_at_once(instructions):
    assert not without(instructions("FusedKernel"), r"LDGSTS\S*\.128")


def test_only_hopper_converts_to_float8_in_hardware(instructions, chip):
    # The MX kernels for other roundings write only 4-bit codes.
    to_nearest = instructions(r"QuantizeMxKernel<\(quantd::Rounding\)0>")
    assert to_nearest
    kernels = instructions("QuantizeKernel<|Quantize(Blocks|Rows)Kernel") | to_nearest
    assert without(kernels, r"F2FP\.SATFINITE\.E4M3") == ([] if chip == "sm_90" else list(kernels))


def test_later_chips_get_ptx_for_every_file():
    files_with_code = dump("--list-elf").count("sm_90.cubin")
    assert dump("--list-ptx").count("sm_90.ptx") == files_with_code > 0
