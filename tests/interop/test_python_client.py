"""The Python package, as installed, against real servers."""

import contextlib
import gc
import inspect
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
import quantd as package
import torch
from conftest import ServerProcess, serving
from quantd import Client, DeadlineError, QuantdError, RequestError, UnavailableError


@pytest.fixture(scope="module")
def local(socket_folder):
    with serving(f"unix:{socket_folder}/socket") as address:
        yield address


@pytest.fixture(params=["quantd", "local", "in process"])
def anywhere(request):
    """A client over TCP, one over a Unix socket with shared memory, and the package's functions."""
    if request.param == "in process":
        yield package
        return
    with Client(request.getfixturevalue(request.param), timeout=120) as client:
        yield client


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def by_rows(x):
    scale = np.abs(x).max(-1) / np.float32(127)
    return np.rint(x / scale[..., None]).astype(np.int8), scale


def assert_by_rows(result, x):
    y, scale = by_rows(np.asarray(x, np.float32))
    assert np.array_equal(result.y, y)
    assert np.array_equal(result.scale, scale)


def regions_mapped():
    gc.collect()
    with open("/proc/self/maps") as maps:
        return sum("memfd:quantd" in line for line in maps)


def test_each_operator_has_a_method_with_its_whole_schema(quantctl):
    listed = subprocess.run([quantctl, "ops", "--json"], capture_output=True, check=True).stdout
    ops = json.loads(listed)["ops"]
    assert len(ops) == 15
    for op in ops:
        names = [entry["name"] for entry in op["inputs"] + op["attributes"]]
        assert list(inspect.signature(getattr(Client, op["name"])).parameters) == ["self", *names]


def test_known_answers(anywhere):
    x = np.float32([[0.5, 1.5, 45.5, -1e10]])
    assert anywhere.quantize(x, [1, 1, 7, 1], dtype=np.int8).tolist() == [[0, 2, 6, -128]]
    assert anywhere.quantize(x, 2, 1, dtype="int8", div_mode=False).tolist() == [[2, 4, 92, -128]]
    assert anywhere.dtype_cast(np.float32([24, 65536]), dtype="hifloat8").tolist() == [0x42, 0x6F]
    grad = anywhere.dtype_cast_backward(np.uint8([0x42]), dtype=np.float16, grad_dtype="hifloat8")
    assert (grad.dtype, grad.tolist()) == (np.float16, [24])
    assert anywhere.trans_quant_param([0.1]).tolist() == [0x40003DCCC000]
    ones = [np.ones(shape, np.float16) for shape in [(2, 7, 16), (7, 7), (16, 16)]]
    y, scale = anywhere.flat_quant(*ones, [1], dtype="int4x8")
    assert (y[0].tolist(), y[1].any(), scale.tolist()) == ([[0x77777777] * 2] * 7, False, [16, 0])
    y, scale = anywhere.dynamic_mx_quant(np.float32([6, -6, 0.5, 0.25]))
    assert (y.tolist(), scale.dtype) == ([0xF7, 0x01], ml_dtypes.float8_e8m0fnu)
    assert anywhere.dequantize(y, scale, input_dtype="float4_e2m1").tolist() == [6, -6, 0.5, 0]
    y, scale = anywhere.dynamic_block_quant(x, dtype=ml_dtypes.float8_e4m3fn, col_block_size=2)
    assert (y.dtype, scale.shape) == (ml_dtypes.float8_e4m3fn, (1, 2))


@pytest.mark.parametrize("shape", [(3, 5), (2100, 4097), (2, 5_000_000)])
def test_any_size_gives_the_defined_result(anywhere, shape):
    x = normal(*shape)
    assert_by_rows(anywhere.dynamic_quant(x), x)


def test_outputs_may_be_larger_than_inputs_whose_scales_stream_too(anywhere):
    codes = np.random.default_rng(1).integers(-128, 128, (3000, 4096), np.int8)
    scales = normal(3000, 1024)
    y = anywhere.dequantize(codes, scales, col_block_size=4)
    assert np.array_equal(y, codes * np.repeat(scales, 4, axis=1))


@pytest.mark.parametrize("size", [0, 1, 1001, 3_000_017])
def test_amax_is_one_number_however_the_tensor_is_cut(anywhere, size):
    x = normal(size)
    assert anywhere.amax(x).tolist() == np.abs(x).max(initial=0)
    x[size // 2 :][:1] = np.nan
    assert np.isnan(anywhere.amax(x)) == (size > 0)


def test_the_client_needs_neither_torch_nor_the_engine(quantd):
    script = f"""
import sys, quantd
sys.modules["quantd_engine"] = None
print(quantd.Client("{quantd}").dynamic_quant([1, -2]).y, "torch" in sys.modules)
quantd.dynamic_quant([1, -2])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[  64 -127] False\n"
    assert "quantd[engine]; run `./dev wheel && pip install" in run.stderr


def test_arrays_as_users_have_them(anywhere):
    x = normal(6, 8)
    frozen = np.frombuffer(x.tobytes(), np.float32).reshape(6, 8)
    unaligned = np.frombuffer(b"_" + x.tobytes(), np.float32, offset=1).reshape(6, 8)
    assert_by_rows(anywhere.dynamic_quant(unaligned), x)
    for array in [x.T, x[::2, ::-1], x.astype(">f4"), frozen, x.astype(ml_dtypes.bfloat16)]:
        assert_by_rows(anywhere.dynamic_quant(array), array)
    assert anywhere.dtype_cast(np.float64(2.5), dtype="int32").shape == ()
    assert anywhere.dynamic_quant(np.zeros((3, 0), np.float32)).scale.tolist() == [0, 0, 0]
    nibbles = np.array([[-8, 7, -1, 0]], ml_dtypes.int4)
    assert anywhere.dtype_cast(nibbles, dtype=np.int8).tolist() == [[-8, 7, -1, 0]]


def test_torch_tensors_give_torch_tensors(anywhere):
    x = torch.from_numpy(normal(6, 8))
    for tensor in [x.T, x[1:, 2:3], x.bfloat16(), x.clone().requires_grad_(), x[0].expand(3, 8)]:
        result = anywhere.dynamic_quant(tensor)
        assert (result.y.dtype, result.scale.dtype) == (torch.int8, torch.float32)
        assert_by_rows(result, tensor.detach().float().numpy())
    assert anywhere.dtype_cast(x[:0], dtype=torch.float16).shape == (0, 8)
    assert anywhere.dtype_cast(x[0, 0], dtype=torch.float64) == x[0, 0]
    y, scale = anywhere.dynamic_mx_quant(torch.tensor([[6, -3, 0.5, 0]]))
    assert (y.dtype, y.shape, scale.dtype) == (torch.float4_e2m1fn_x2, (1, 2), torch.float8_e8m0fnu)
    assert anywhere.dequantize(y, scale).tolist() == [[6, -3, 0.5, 0]]


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", ["hifloat8", "int4", "int4x8"])
def test_codes_in_a_carrier_are_not_read_until_they_are_named(anywhere, library, dtype):
    x = library(np.float32([[7, -7, 0, 3.5, 7, 7, 7, 7]] * 2))
    y, scale = anywhere.dynamic_quant(x, dtype=dtype, dst_type_max=2)
    for codes in [y, y + 0, y[:]]:
        with pytest.raises(RequestError, match=f"set input_dtype .*'{dtype}'"):
            anywhere.dequantize(codes, scale)
    assert (anywhere.dequantize(y, scale, input_dtype=dtype) == x).all()

    for view in [y[1:], *([y.detach(), y.numpy()] if library is torch.from_numpy else [])]:
        with pytest.raises(RequestError, match="set input_dtype"):
            anywhere.dtype_cast(view, dtype="float32")
    with pytest.raises(RequestError, match="set grad_dtype"):
        anywhere.dtype_cast_backward(y, dtype="float32")
    assert anywhere.dtype_cast(y, dtype="float32", input_dtype=dtype)[0, 1] == -2


def test_plain_integers_are_still_numbers(anywhere):
    for dtype in [np.uint8, np.int32]:
        numbers = np.array([200, 3], dtype)
        assert anywhere.dtype_cast(numbers, dtype=np.float32).tolist() == [200, 3]
        assert anywhere.dequantize(numbers, 0.5, input_dtype=dtype).tolist() == [100, 1.5]


def test_values_that_would_change_on_the_way_are_refused(anywhere):
    with pytest.raises(RequestError, match="x has a value too large for float32"):
        anywhere.dtype_cast([1e300], dtype="float64")
    with pytest.raises(RequestError, match="x has masked elements"):
        anywhere.dynamic_quant(np.ma.masked_greater(np.float32([1, 1e9]), 2))
    with pytest.raises(RequestError, match=r"x is torch\.int4; give int8"):
        anywhere.dtype_cast(torch.ones(4, dtype=torch.uint8).view(torch.int4), dtype="float32")
    with pytest.raises(RequestError, match="x is not a dense tensor"):
        anywhere.dynamic_quant(torch.eye(2).to_sparse())
    quantized = torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8)
    with pytest.raises(RequestError, match=r"give x\.dequantize\(\)"):
        anywhere.dtype_cast(quantized, dtype="float32")


class Child:
    """Runs a function in a fork of this process, and gives its result or its error."""

    def __init__(self, function):
        def run():
            try:
                theirs.send(function())
            except Exception as error:
                theirs.send(error)

        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
        self._process.start()

    def result(self):
        try:
            assert self._pipe.poll(60), "the child hangs"
            return self._pipe.recv()
        finally:
            self._process.kill()
            self._process.join()


def test_a_client_works_on_both_sides_of_a_fork(anywhere):
    x = normal(600, 1000)
    for _ in range(3):
        anywhere.dynamic_quant(x)
        children = [Child(lambda: [anywhere.dynamic_quant(-x) for _ in range(5)]) for _ in range(3)]
        assert_by_rows(anywhere.dynamic_quant(x), x)
        for child in children:
            for result in child.result():
                assert_by_rows(result, -x)


def test_a_childs_result_in_shared_memory_outlasts_the_parents(local):
    with Client(local) as client:
        x = client.empty((1000, 1000), np.float32)
        x[:] = normal(1000, 1000)
        results = [client.dynamic_quant(x)]
        parent_has_called = multiprocessing.get_context("fork").Event()
        child = Child(lambda: parent_has_called.wait() and results[0])
        results.clear()
        x *= -1
        assert_by_rows(client.dynamic_quant(x), x)
        parent_has_called.set()
        assert_by_rows(child.result(), normal(1000, 1000))


@contextlib.contextmanager
def mock_server(run):
    handlers = {"Run": grpc.stream_stream_rpc_method_handler(run)}
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(
            threads, [grpc.method_handlers_generic_handler("quantd.v1.Quantd", handlers)]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(0).wait()


def test_a_child_forked_during_a_call_raises(socket_folder):
    x = normal(2, 2)
    with (
        ServerProcess(f"unix:{socket_folder}/paused") as server,
        Client(server.address) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        client.dynamic_quant(x)
        server.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(server.pid, os.WUNTRACED)  # Until then, its threads could still answer.
            running = thread.submit(client.dynamic_quant, x)
            time.sleep(1)  # The call cannot end, and there is no other sign that it has begun.
            child = Child(lambda: client.dynamic_quant(x))
        finally:
            server.send_signal(signal.SIGCONT)
        assert "start workers with the 'spawn' method" in str(child.result())
        assert_by_rows(running.result(), x)


@pytest.mark.parametrize("code", [grpc.StatusCode.INTERNAL, grpc.StatusCode.RESOURCE_EXHAUSTED])
def test_a_reset_is_retried_and_then_reported_as_unavailable(code):
    calls = []

    def reset(_requests, context):
        calls.append(code)
        context.abort(code, "Received RST_STREAM")

    with (
        mock_server(reset) as address,
        Client(address, retries=2) as client,
        pytest.raises(UnavailableError, match="RST_STREAM"),
    ):
        client.dynamic_quant(normal(2, 2))
    assert len(calls) == 3


def test_threads_share_a_client(anywhere):
    inputs = [normal(600 + rows, 1000) for rows in range(12)]
    with ThreadPoolExecutor(6) as threads:
        for x, result in zip(inputs, threads.map(anywhere.dynamic_quant, inputs), strict=True):
            assert_by_rows(result, x)


def test_errors_carry_the_servers_message_and_leave_no_thread(anywhere):
    large = normal(1000, 1000)
    anywhere.dynamic_quant(large)
    threads = threading.active_count()
    with pytest.raises(ValueError, match=r"scales\[0\] is nan; give finite values") as raised:
        anywhere.quantize(large, np.nan, dtype="int8")
    assert pickle.loads(pickle.dumps(raised.value)).code == "INVALID_ARGUMENT"
    with pytest.raises(RequestError, match=r"x\.dtype is float64; use one of float32"):
        anywhere.dynamic_quant(large.astype(np.float64))
    with pytest.raises(RequestError, match=r"axis is 1\.5; give an integer"):
        anywhere.quantize(large, 1, dtype="int8", axis=1.5)
    with pytest.raises(RequestError, match="did you mean 'quantize'"):
        anywhere.run("quantise", {"x": large})
    with pytest.raises(RequestError, match="x holds <U1"):
        anywhere.dynamic_quant(np.array(["a"]))
    with pytest.raises(RequestError, match="group_list holds float64 values"):
        anywhere.flat_quant(large, large, large, [1.5])
    deadline = time.monotonic() + 60
    while threading.active_count() > threads:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_local_client_reuses_one_region_and_frees_it_on_closing(local):
    before = regions_mapped()
    with Client(local) as client:
        for _ in range(3):
            client.dynamic_quant(normal(1000, 1000))
            assert regions_mapped() == before + 1
    assert regions_mapped() == before


@pytest.mark.parametrize("dtype", [np.float32, torch.float32])
def test_arrays_in_shared_memory_are_not_copied_and_results_are_never_overwritten(local, dtype):
    with Client(local) as client:
        before = regions_mapped()
        x = client.empty((1001, 1000), dtype)
        np.asarray(x)[:] = normal(1001, 1000)
        first = client.dynamic_quant(x[1:])
        assert regions_mapped() == before + 2  # x and y, and no ring.
        assert type(first.y) is type(x)
        assert_by_rows(first, normal(1001, 1000)[1:])

        kept = first.y[5]
        del first
        x *= -1
        for _ in range(3):
            assert_by_rows(client.dynamic_quant(x[1:]), x[1:])
        assert np.array_equal(kept, by_rows(normal(1001, 1000)[6])[0])
        assert regions_mapped() == before + 3


def test_a_clients_idle_region_does_not_keep_its_next_call_out(socket_folder):
    x = normal(4096, 2048).astype(ml_dtypes.bfloat16)
    flags = ["--memory-budget=64MiB", "--queue-timeout=0.1"]
    with serving(f"unix:{socket_folder}/small", *flags) as address, Client(address) as client:
        client.dynamic_quant(x)
        assert np.array_equal(client.dtype_cast(x, dtype=np.float16), x.astype(np.float16))


def test_shared_arrays_need_a_unix_socket_and_room(quantd, local):
    with pytest.raises(RequestError, match="not unix:PATH"):
        Client(quantd).empty((2,), np.int8)
    with pytest.raises(UnavailableError, match="the server's budget"):
        Client(local).empty((1 << 45,), np.int8)


def test_a_call_waits_for_a_restarted_server_and_its_shared_array_still_works(socket_folder):
    address = f"unix:{socket_folder}/restarting"
    with Client(address, retries=50) as client, ThreadPoolExecutor(1) as thread:
        with serving(address, "--grace-period=0"):
            x = client.empty((1000, 1000), np.float32)
            x[:] = normal(1000, 1000)
            client.dynamic_quant(x)
        waiting = thread.submit(client.dynamic_quant, x)
        with serving(address, "--grace-period=0"):
            assert_by_rows(waiting.result(), x)


def test_a_list_of_addresses_gets_past_a_dead_one(quantd, socket_folder):
    dead = f"unix:{socket_folder}/none"
    with Client(f"{dead}, {quantd}", retries=0) as client:
        for _ in range(3):
            assert client.dtype_cast(np.float32([1]), dtype="int8") == 1
    with pytest.raises(ConnectionError, match=f"cannot reach quantd at '{dead}'"):
        Client(dead, retries=1).dtype_cast(np.float32([1]), dtype="int8")
    with pytest.raises(DeadlineError):
        Client(quantd, timeout=1e-6).dynamic_quant(normal(1000, 1000))


def test_tls_and_tokens(tmp_path):
    cert, key, tokens = tmp_path / "cert", tmp_path / "key", tmp_path / "tokens"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=quantd"
    extras = ["-addext", "subjectAltName=DNS:quantd", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *extras], check=True, capture_output=True)
    tokens.write_text("secret\n")
    flags = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert, "--token-file", tokens]

    with serving("127.0.0.1:0", *flags) as address:

        def call(**options):
            with Client(address, retries=0, **options) as client:
                return client.dtype_cast(np.float32([3]), dtype="int8")

        trusting = {"tls_ca": cert, "tls_server_name": "quantd"}
        assert call(**trusting, token="secret\n") == 3
        assert call(**trusting, tls_cert=cert, tls_key=key) == 3
        with pytest.raises(QuantdError) as raised:
            call(**trusting, token="wrong")
        assert raised.value.code == "UNAUTHENTICATED"
        with pytest.raises(UnavailableError):
            call(tls=True, token="secret")

    # A client that is refused here has not connected.
    with pytest.raises(RequestError, match="in clear text"):
        Client("quantd.invalid:50051", token="secret")
    with pytest.raises(RequestError, match="only one of tls_cert and tls_key"):
        Client(address, tls_cert=cert)
