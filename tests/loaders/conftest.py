"""Fixtures that make checkpoints, and the settings that vLLM reads as it is imported."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from models import save_model

ROOT = Path(__file__).resolve().parents[2]

os.environ.pop("QUANTD_SERVER", None)
os.environ |= {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "TRITON_INTERPRET": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_PLUGINS": "",
}
pytest.register_assert_rewrite("weights")


@pytest.fixture(scope="session")
def quantctl():
    path = Path(os.environ.get("QUANTD_BIN_DIR", ROOT / "build" / "bin")).resolve() / "quantctl"
    if not path.is_file():
        pytest.fail(f"{path} is missing; run ./dev build, or set QUANTD_BIN_DIR")
    return path


@pytest.fixture(scope="session")
def generate(tmp_path_factory):
    """Gives the folder of a float model."""

    @functools.cache
    def generate(model_type, **changes):
        folder = tmp_path_factory.mktemp(model_type)
        save_model(model_type, folder, **changes)
        return folder

    return generate


@pytest.fixture
def quantize(quantctl, tmp_path):
    """Gives the folder that `quantctl checkpoint` makes. A scheme may have flags after it."""

    def quantize(source, scheme, *flags):
        command = [quantctl, "checkpoint", source, tmp_path / "quantized"]
        subprocess.run([*command, "--scheme", *scheme.split(), *flags], check=True)
        return tmp_path / "quantized"

    return quantize
