"""Quantd agrees with ml_dtypes, en-dtypes and PyTorch, except as docs/operators.md says.

Each difference has a test of its own, which fails if the peer changes its mind.
"""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import torch
from stock_client import EXTRA_TYPES, FOUR_BIT, numpy_type

pytestmark = [
    pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor:UserWarning"),
]

NARROW_FLOATS = ["float8_e4m3fn", "float8_e5m2", "hifloat8", "float4_e2m1", "float4_e1m2"]


def floats(*values):
    return np.array(values, np.float32)


def every_code(dtype):
    if dtype in ("float16", "bfloat16"):
        return np.arange(1 << 16, dtype=np.uint16).view(numpy_type(dtype))
    return np.arange(16 if dtype in FOUR_BIT else 256, dtype=np.uint8).view(numpy_type(dtype))


def samples(dtype):
    """Every 16-bit input. For float32, every tie of every narrower float, and its neighbours."""
    if dtype != "float32":
        return every_code(dtype)
    tops = np.arange(1 << 20, dtype=np.uint32) << 12
    return np.concatenate([tops - 1, tops, tops + 1]).view(np.float32)


def assert_same(got, want, inputs):
    """Bit for bit, but that any NaN stands for another."""
    assert (got.dtype.itemsize, got.shape) == (want.dtype.itemsize, want.shape)
    bits = f"u{got.dtype.itemsize}"
    both_nan = np.isnan(got.astype(np.float32)) & np.isnan(want.astype(np.float32))
    wrong = (got.view(bits) != want.view(bits)) & ~both_nan
    assert not wrong.any(), f"{inputs[wrong][:4]} gave {got[wrong][:4]}, not {want[wrong][:4]}"


def to_torch(array):
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


def from_torch(tensor):
    return (
        tensor.view(torch.uint8).numpy().view(numpy_type(str(tensor.dtype).removeprefix("torch.")))
    )


@pytest.mark.parametrize("dtype", EXTRA_TYPES)
def test_every_code_has_the_value_that_numpy_gives_it(client, dtype):
    x = every_code(dtype)
    assert_same(client.run("dtype_cast", x=x, dtype="float32")["y"], x.astype(np.float32), x)


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, "float16", "bfloat16"])
def test_casts_agree_with_ml_dtypes_and_en_dtypes(client, source, dtype):
    x = samples(source)
    if dtype.startswith("float4"):
        x = x[~np.isnan(x)]  # See test_nan_to_four_bits.
    want = x.astype(np.float32).astype(numpy_type(dtype))
    assert_same(client.run("dtype_cast", x=x, dtype=dtype)["y"], want, x)


def test_nan_to_four_bits(client):
    """Quantd gives code 0, as Ascend does. Each peer gives -0 for one sign of NaN."""
    x = floats(np.nan, -np.nan)
    for dtype in ("float4_e2m1", "float4_e1m2"):
        assert client.run("dtype_cast", x=x, dtype=dtype)["y"].view(np.uint8).tolist() == [0, 0]
    assert x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8).tolist() == [8, 0]
    assert x.astype(en_dtypes.float4_e1m2).view(np.uint8).tolist() == [0, 8]


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "bool"])
def test_float_casts_agree_with_torch(client, source, dtype):
    x = samples(source)
    # See test_e4m3fn_overflow.
    got = client.run("dtype_cast", x=x, dtype=dtype, saturate=dtype == "float8_e4m3fn")["y"]
    assert_same(got, from_torch(to_torch(x).to(getattr(torch, dtype))), x)


def test_e4m3fn_overflow(client):
    """It is NaN in Quantd and ml_dtypes, while PyTorch saturates."""
    x = floats(465, np.inf)
    assert np.isnan(client.run("dtype_cast", x=x, dtype="float8_e4m3fn")["y"]).all()
    assert np.isnan(x.astype(ml_dtypes.float8_e4m3fn)).all()
    assert to_torch(x).to(torch.float8_e4m3fn).tolist() == [448, 448]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_integer_casts_agree_with_torch_within_int32(client, dtype):
    """Beyond it, and for NaN, PyTorch's result depends on the processor."""
    x = samples("float32")
    x = x[np.abs(x) < 2.0**31]
    want = to_torch(x).to(getattr(torch, dtype)).numpy()
    assert_same(client.run("dtype_cast", x=x, dtype=dtype)["y"], want, x)


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_quantize_agrees_with_its_formula_in_torch(client, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((512, 1000), np.float32).astype(ml_dtypes.bfloat16)
    scales = rng.uniform(0.001, 0.1, 1000).astype(np.float32)
    target = getattr(torch, dtype)
    quotients = to_torch(x).float() / to_torch(scales)
    limits = torch.iinfo(target) if dtype == "int8" else torch.finfo(target)
    want = (quotients.round() if dtype == "int8" else quotients).clamp(limits.min, limits.max)
    got = client.run("quantize", x=x, scales=scales, dtype=dtype)["y"]
    assert_same(got, from_torch(want.to(target)), x)


def test_torch_quantizes_with_a_reciprocal(client):
    """45.5 / 7 is the tie 6.5, but 45.5 * float32(1 / 7) lies above it."""
    x = floats(45.5)
    assert client.run("quantize", x=x, scales=floats(7), dtype="int8")["y"].tolist() == [6]
    assert torch.quantize_per_tensor(to_torch(x), 7, 0, torch.qint8).int_repr().tolist() == [7]


def test_torch_adds_the_zero_point_after_rounding(client):
    x = floats(0.5)
    got = client.run("quantize", x=x, scales=floats(1), zero_points=floats(1), dtype="int8")
    assert got["y"].tolist() == [2]
    assert torch.quantize_per_tensor(to_torch(x), 1, 1, torch.qint8).int_repr().tolist() == [1]
