"""A real weight goes from its checkpoint through quantctl and a server, and matches NumPy.

Run with -s to see the figures.
"""

import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
from huggingface_hub import hf_hub_download
from stock_client import from_bytes, numpy_type

WEIGHT = "h.0.mlp.c_fc.weight"
LARGEST = {"int8": 127, "int4": 7, "float8_e4m3fn": 448, "float8_e5m2": 57344, "hifloat8": 32768}


@pytest.fixture(scope="module")
def checkpoint():
    return hf_hub_download("openai-community/gpt2", "model.safetensors")


@pytest.fixture(scope="module")
def weight(checkpoint):
    with safetensors.safe_open(checkpoint, "numpy") as file:
        return file.get_tensor(WEIGHT)


@pytest.fixture
def run(quantctl, quantd, tmp_path, monkeypatch):
    """Runs an operator, and returns the bytes of each output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, output="out.safetensors"):
        subprocess.run([quantctl, "run", *arguments, "--server", quantd, "-o", output], check=True)
        tensors = safetensors.deserialize((tmp_path / output).read_bytes())
        return {name: tensor["data"] for name, tensor in tensors}

    return run


def encode(values, dtype):
    if dtype.startswith("int"):
        whole = np.rint(values).clip(-LARGEST[dtype] - 1, LARGEST[dtype])
        return whole.astype(np.int8).astype(numpy_type(dtype))
    return values.clip(-LARGEST[dtype], LARGEST[dtype]).astype(numpy_type(dtype))


def differing(got, want):
    return np.count_nonzero(got.view(np.uint8) != want.view(np.uint8))


def decibels(signal, copy):
    signal = signal.astype(np.float64)
    return 10 * np.log10(np.sum(signal**2) / np.sum((signal - copy) ** 2))


@pytest.mark.parametrize("dtype", LARGEST)
def test_quantize_per_channel(run, checkpoint, weight, dtype):
    # HiFloat8 is most precise near 1, so its users aim far below its largest value.
    scales = np.abs(weight).max(axis=0) / np.float32(15 if dtype == "hifloat8" else LARGEST[dtype])
    np.save("scales.npy", scales)
    outputs = run("quantize", f"x={checkpoint}:{WEIGHT}", "scales=scales.npy", "--dtype", dtype)
    got = from_bytes(outputs["y"], dtype, weight.shape)
    wrong = differing(got, encode(weight / scales, dtype))
    noise = decibels(weight, got.astype(np.float32) * scales)
    print(f"\n{dtype}: {wrong} of {got.size} codes differ; {noise:.1f} dB")
    assert wrong == 0


@pytest.fixture
def flat_quant(run, checkpoint, weight):
    """Returns the outputs for a dtype, and NumPy's transformed tokens."""
    rng = np.random.default_rng(0)
    p1, p2 = (
        np.linalg.qr(rng.standard_normal((n, n)))[0].astype(ml_dtypes.bfloat16) for n in (48, 64)
    )
    np.save("p1.npy", p1)
    np.save("p2.npy", p2)
    x = weight.astype(ml_dtypes.bfloat16).reshape(768, 48, 64)
    cast = run(
        "dtype_cast", f"x={checkpoint}:{WEIGHT}", "--dtype", "bfloat16", output="x.safetensors"
    )
    assert cast["y"] == x.tobytes()

    t = (x.astype(np.float64) @ p2.astype(np.float64)).astype(ml_dtypes.bfloat16)
    u = (p1.astype(np.float64) @ t.astype(np.float64)).astype(np.float32)
    command = (
        "flat_quant x=x.safetensors --shape x=768x48x64 kronecker_p1=p1.npy kronecker_p2=p2.npy"
        " --as kronecker_p1=bfloat16 --as kronecker_p2=bfloat16 --dtype"
    )
    return lambda dtype: (run(*command.split(), dtype), u)


def test_flat_quant_to_int4(flat_quant):
    outputs, u = flat_quant("int4")
    got = from_bytes(outputs["y"], "int4", u.shape).astype(np.int8)
    got_scales = from_bytes(outputs["scale"], "float32", (768, 1, 1))
    scales = np.abs(u).max(axis=(1, 2), keepdims=True) / np.float32(7)
    steps = np.abs(got - encode(u / scales, "int4").astype(np.int8))
    drift = np.abs(got_scales / scales - 1).max()
    print(
        f"\nflat_quant int4: {np.count_nonzero(steps)} of {u.size} codes differ;"
        f" scales within {drift:.1e}; {decibels(u, got * got_scales):.1f} dB"
    )
    assert steps.max() <= 1
    assert np.count_nonzero(steps) <= 0.0002 * u.size
    assert drift <= 2**-7


def test_flat_quant_to_mxfp4(flat_quant):
    outputs, u = flat_quant("float4_e2m1")
    blocks = u.astype(ml_dtypes.bfloat16).astype(np.float32).reshape(-1, 32)
    scales = np.exp2(
        np.floor(np.log2(np.abs(blocks).max(axis=1, keepdims=True), dtype=np.float64)) - 2
    )
    got = from_bytes(outputs["y"], "float4_e2m1", blocks.shape)
    got_scales = from_bytes(outputs["scale"], "float8_e8m0", scales.shape).astype(np.float32)
    wrong = differing(got, (blocks / scales).astype(ml_dtypes.float4_e2m1fn))
    wrong_scales = np.count_nonzero(got_scales != scales)
    noise = decibels(u.reshape(blocks.shape), got.astype(np.float32) * got_scales)
    print(
        f"\nflat_quant MXFP4: {wrong} of {u.size} codes and {wrong_scales} of {scales.size}"
        f" scales differ; {noise:.1f} dB"
    )
    assert wrong <= 0.0002 * u.size
    assert wrong_scales <= 0.0002 * scales.size
