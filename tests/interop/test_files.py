"""quantctl reads what NumPy, ml_dtypes and safetensors write, and they read what it writes."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

VALUES = np.array([[0, 1, 2, 3, 4, 6, -1, -2], [-3, -4, -6, 1, 0, 2, 4, 3]], np.float32)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def call(quantctl):
    def call(line, status=0, **options):
        done = subprocess.run(
            [quantctl, *line.split()], capture_output=True, text=True, check=False, **options
        )
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture
def cast(call):
    def cast(source, dtype="float32"):
        call(f"run dtype_cast x={source} --dtype {dtype} -o y.safetensors")
        return safetensors.numpy.load_file("y.safetensors")["y"]

    return cast


def sparse_npy(shape, fortran_order=False):
    np.lib.format.open_memmap("x.npy", "w+", np.float32, shape, fortran_order).flush()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(
    "kind", ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]
)
def test_numpy_types_and_layouts(cast, kind, byte_order, order):
    x = np.random.default_rng(0).uniform(0, 100, (5, 3, 7))
    x = {"b1": x > 50, "c8": x + 1j * x[::-1]}.get(kind, x).astype(byte_order + kind, order=order)
    np.save("x.npy", x)
    np.testing.assert_array_equal(cast("x.npy", x.dtype.name), x.astype(kind), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("x", [VALUES, VALUES.T, VALUES[:0], np.array(3, np.float32)])
def test_npy_versions(cast, version, x):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    np.testing.assert_array_equal(cast("x.npy"), x, strict=True)


@pytest.mark.parametrize("shape", [(5000, 2001), (3, 3_000_001), (70, 33, 4099)])
def test_fortran_order_larger_than_a_tile(cast, shape):
    x = np.random.default_rng(0).random(shape[::-1], np.float32).T
    np.save("x.npy", x)
    assert np.array_equal(cast("x.npy"), x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn", "int4"]
)
def test_ml_dtypes_arrays_need_their_type_named(call, cast, name, order):
    values = np.exp2(VALUES) if name == "float8_e8m0fnu" else VALUES
    np.save("x.npy", values.astype(getattr(ml_dtypes, name), order=order))
    assert "--as x=" in call("run dtype_cast x=x.npy --dtype float32 -o y", status=2).stderr
    np.testing.assert_array_equal(cast(f"x.npy --as x={name}"), values)


def test_ml_dtypes_e5m2(cast):
    np.save("x.npy", VALUES.astype(ml_dtypes.float8_e5m2))
    np.testing.assert_array_equal(cast("x.npy --as x=float8_e5m2"), VALUES)


def test_numpy_default_types(call, quantd):
    x, scales, zero_points = VALUES.astype(float), np.full(8, 0.5), np.arange(8)
    for name, array in {"x": x, "s": scales, "z": zero_points}.items():
        np.save(name, array)
    done = call(
        f"run quantize x=x.npy scales=s.npy zero_points=z.npy --dtype int8 -o y --server {quantd}"
    )
    assert "x is float64" in done.stderr
    np.testing.assert_array_equal(safetensors.numpy.load_file("y")["y"], x / scales + zero_points)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_safetensors_with_types_that_we_lack(call, cast, metadata):
    names = ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8", "float8_e4m3fnuz"]
    tensors = {name: torch.from_numpy(VALUES).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(tensors, "model", metadata)
    for name in names[:-1]:
        np.testing.assert_array_equal(cast(f"model:{name}"), VALUES)
    listed = json.loads(call("inspect model --json").stdout)["tensors"]
    assert {t["name"]: t["dtype"] for t in listed} == {n: n for n in names} | {names[-1]: None}


@pytest.mark.parametrize(
    ("save", "advice"),
    [
        (lambda file: np.savez(file, VALUES), "unzip it"),
        (lambda file: np.savez_compressed(file, w=VALUES), "unzip it"),
        (lambda file: torch.save(torch.ones(2), file), "save_file"),
        (
            lambda file: torch.save(torch.ones(2), file, _use_new_zipfile_serialization=False),
            "save_file",
        ),
        (lambda file: np.save(file, np.array([{}])), "pickled"),
        (lambda file: np.save(file, np.zeros(2, [("a", "f4")])), "named fields"),
        (lambda file: np.save(file, np.array(["a"])), "not a number"),
        (lambda file: np.save(file, np.zeros(2, complex)), "complex64"),
    ],
)
def test_other_files_get_advice(call, save, advice):
    with open("x.bin", "wb") as file:
        save(file)
    assert advice in call("run dtype_cast x=x.bin --dtype int8 -o y", status=2).stderr


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_pytorch_reads_our_output(call, dtype):
    np.save("x.npy", VALUES)
    call(f"run dtype_cast x=x.npy --dtype {dtype} -o y")
    expected = torch.from_numpy(VALUES).to(getattr(torch, dtype))
    y = safetensors.torch.load_file("y")["y"]
    assert y.dtype == expected.dtype
    assert torch.equal(y.float(), expected.float())


@pytest.mark.parametrize(
    ("dtype", "carrier", "width"),
    [
        ("hifloat8", torch.uint8, 8),
        ("int4", torch.uint8, 4),
        ("float4_e1m2", torch.uint8, 4),
        ("int4x8", torch.int32, 1),
    ],
)
def test_unnamed_types_travel_in_their_carrier(call, dtype, carrier, width):
    np.save("x.npy", VALUES)
    call(f"run dtype_cast x=x.npy --dtype {dtype} -o y")
    with safetensors.safe_open("y", "pt") as file:
        assert file.metadata() == {"format": "pt", "quantd.dtype.y": dtype}
        assert (file.get_tensor("y").dtype, file.get_tensor("y").shape) == (carrier, (2, width))


def test_pytorch_reads_mx_output(call):
    np.save("x.npy", VALUES)
    call("run dynamic_mx_quant x=x.npy -o y")
    tensors = safetensors.torch.load_file("y")
    assert tensors["scale"].dtype == torch.float8_e8m0fnu
    assert tensors["y"].dtype == torch.float4_e2m1fn_x2
    codes = VALUES.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    np.testing.assert_array_equal(tensors["y"].view(torch.uint8), packed)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing(quantctl, stop):
    sparse_npy((2**16, 2**12))
    command = [quantctl, "run", "dtype_cast", "x=x.npy", "--dtype", "int8", "-o", "y"]
    with subprocess.Popen(command) as process:
        counters = Path(f"/proc/{process.pid}/io")
        while int(counters.read_text().split("wchar:")[1].split()[0]) < 2**20:
            assert process.poll() is None
        process.send_signal(stop)
    assert process.returncode == -stop
    assert os.listdir() == ["x.npy"]


def test_a_lack_of_space_keeps_the_old_output(call):
    sparse_npy((2**20,))
    Path("y").write_text("old")
    done = call(
        "run dtype_cast x=x.npy --dtype int8 -o y",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "'y'" in done.stderr
    assert (sorted(os.listdir()), Path("y").read_text()) == (["x.npy", "y"], "old")


@pytest.mark.parametrize(
    ("shape", "fortran_order"),
    [((2**15, 2**12), False), ((2**15, 2**12), True), ((2**5, 2**22), True)],
)
def test_memory_does_not_grow_with_the_tensor(quantctl, shape, fortran_order):
    sparse_npy(shape, fortran_order)
    # A child starts with its parent's peak, so a small parent does the measuring.
    peak_kib = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = "run dtype_cast x=x.npy --dtype int4 --device cpu -o y"
    out = subprocess.check_output([sys.executable, "-c", peak_kib, quantctl, *line.split()])
    assert int(out.split()[-1]) < 256 * 1024
