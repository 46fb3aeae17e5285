"""What is particular to computing in the caller's process. test_python_client.py has the rest."""

import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import quantd as package
import torch
from quantd import Client, RequestError
from safetensors.numpy import save_file
from test_checkpoint_failures import contents
from test_python_client import Child, assert_by_rows, normal
from test_tritonclient import CASES


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_the_bytes_are_the_servers(quantd, op, inputs, attributes):
    with Client(quantd) as client:
        expected = client.run(op, inputs, **attributes)
    for ours, theirs in zip(package.run(op, inputs, **attributes), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()


def test_a_dense_input_is_not_copied():
    x = normal(2048, 2048)
    tracemalloc.start()
    y, _ = package.dynamic_quant(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.nbytes <= peak < 2 * y.nbytes


def test_a_kept_plan_does_not_keep_values():
    x = np.float32([[8, 8]])
    assert package.quantize(x, [1, 2], dtype="int8").tolist() == [[8, 4]]
    assert package.quantize(x, [4, 8], dtype="int8").tolist() == [[2, 1]]
    with pytest.raises(RequestError, match=r"scales\[1\] is nan"):
        package.quantize(x, [1, np.nan], dtype="int8")
    assert package.dynamic_quant(x, scale_floor=1.0).scale == 1
    with pytest.raises(RequestError, match="scale_floor is true"):
        package.dynamic_quant(x, scale_floor=True)


def test_lazy_torch_views_are_resolved():
    z = torch.tensor([1 + 2j])
    assert package.dtype_cast(z.conj(), dtype="complex64").tolist() == [1 - 2j]
    assert package.dtype_cast(z.conj().imag, dtype="float64").tolist() == [-2]


def long_call(tokens):
    p = np.eye(256, dtype=ml_dtypes.bfloat16)
    return package.flat_quant(np.zeros((tokens, 256, 256), p.dtype), p, p)


def test_a_signal_ends_a_long_call_and_the_next_one_works():
    lines = []

    def interrupt(_, frame):
        # A handler that ran only after the call would find Python at a new line each time.
        lines.append((frame.f_code.co_name, frame.f_lineno))
        if lines[-1][0] == "_compute_on_host" and lines[-3:] == [lines[-1]] * 3:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            raise KeyboardInterrupt

    def run():
        os.environ["QUANTD_THREADS"] = "1"  # So that the call is long on any machine.
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            long_call(8192)
        except KeyboardInterrupt:
            return package.dynamic_quant(normal(600, 1000))
        return "the call ran to its end"

    assert_by_rows(Child(run).result(), normal(600, 1000))


def test_a_child_forked_during_a_call_computes():
    x = normal(600, 1000)
    thread = threading.Thread(target=long_call, args=[512])
    thread.start()
    children = [Child(lambda: package.dynamic_quant(x)) for _ in range(5)]
    for child in children:
        assert_by_rows(child.result(), x)
    thread.join()


@pytest.mark.parametrize("rows", [1, 4096])
def test_python_may_exit_while_a_daemon_thread_is_in_a_call(rows):
    script = f"""
import threading, numpy, quantd
def work():
    while True:
        quantd.dynamic_quant(numpy.ones(({rows}, 1024), "float32"))
        is_working.set()
is_working = threading.Event()
threading.Thread(target=work, daemon=True).start()
is_working.wait()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_the_environment_sets_the_threads():
    def threads_with(setting):
        def run():
            os.environ["QUANTD_THREADS"] = setting
            package.amax([1])
            return len(os.listdir("/proc/self/task"))

        return Child(run).result()

    assert threads_with("7") - threads_with("3") == 4
    assert "QUANTD_THREADS is 'many'; give a number" in str(threads_with("many"))


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "modèle"
    folder.mkdir()
    weights = {f"layers.{i}.{n}_proj.weight": normal(256, 256) for i in range(3) for n in "ou"}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    (folder / "secrets.env").write_text("KEY=1")
    return folder


def test_a_checkpoint_is_quantctls(quantctl, model, tmp_path):
    reports = []
    ours = package.checkpoint(
        model,
        tmp_path / "ours",
        scheme="W4A16",
        ignore="layers.1",
        progress=lambda *report: reports.append(report),
    )
    command = [quantctl, "checkpoint", model, tmp_path / "theirs", "--scheme", "W4A16", "--json"]
    theirs = json.loads(subprocess.check_output([*command, "--ignore", "layers.1"]))
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")
    differing = {"destination": None, "seconds": None}
    assert ours | differing == theirs | differing
    assert ours["left_behind"] == ["secrets.env"]
    assert reports == sorted(reports)
    assert reports[-1][0] == reports[-1][1] > 0


def test_a_checkpoint_that_is_refused_or_only_planned_writes_nothing(model, tmp_path):
    out = tmp_path / "out"
    assert package.checkpoint(model, out, scheme="W4A16", dry_run=True)["dry_run"]
    with pytest.raises(RequestError, match="W4A16"):
        package.checkpoint(model, out, scheme="W4A17")
    with pytest.raises(RequestError, match="destination is"):
        package.checkpoint(model, f"{out}\0x", scheme="W4A16")
    assert os.listdir(tmp_path) == [model.name]


@pytest.mark.parametrize("exception", [KeyboardInterrupt, TypeError])
def test_an_exception_from_progress_abandons_the_checkpoint_however_late(
    model, tmp_path, exception
):
    def give_up(done, total):
        if done == total:
            raise exception

    with pytest.raises(exception):
        package.checkpoint(model, tmp_path / "out", scheme="W4A16", progress=give_up)
    assert os.listdir(tmp_path) == [model.name]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_tensors_stay_on_their_stream():
    x = torch.randn(33, 136, dtype=torch.float16)
    scales = x.abs().amax(0) / 127

    def calls(x, scales):
        y, scale = package.dynamic_quant(x[1:], scales, dtype="hifloat8")
        return [y, scale, package.quantize(x, scales, dtype="int8")]

    on_gpu = x.cuda(), scales.cuda()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # A capture fails if anything waits for the GPU, and misses work on another stream.
    with torch.cuda.graph(graph):
        results = calls(*on_gpu)
    graph.replay()
    for result, expected in zip(results, calls(x, scales), strict=True):
        assert result.is_cuda and torch.equal(result.cpu(), expected)
