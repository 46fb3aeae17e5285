"""quantd goes on serving, within its bounds, while things go wrong around it."""

import contextlib
import os
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
from conftest import ROOT, ServerProcess, limited, program, wait_until
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from quantd import Client, QuantdError
from stock_client import messages

MAKE_CREDENTIALS = ROOT / "deploy/make-credentials.sh"
MIB = 1 << 20


def serves(address, **options):
    """Whether a call on a new connection succeeds."""
    with contextlib.suppress(QuantdError), Client(address, retries=0, timeout=20, **options) as one:
        return one.dtype_cast(np.float32([3]), dtype="int8").tolist() == [3]
    return False


def own_channel(address):
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])


def is_ready(address):
    with own_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), timeout=20
        )
    return reply.status == reply.SERVING


def metrics_of(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.word_after("metrics are at ")) as page:
        return page.read().decode()


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)))


@pytest.mark.parametrize("words", [["--help"], ["-x"], ["new", "--help"], ["new", "a,DNS:b"], [""]])
def test_make_credentials_takes_no_option_for_a_folder(tmp_path, words):
    run = subprocess.run([MAKE_CREDENTIALS, *words], cwd=tmp_path, capture_output=True)
    assert run.returncode == (0 if "--help" in words else 2)
    assert b"usage:" in run.stdout + run.stderr
    assert not list(tmp_path.iterdir())


def test_make_credentials_certifies_an_ip_address(tmp_path):
    subprocess.run([MAKE_CREDENTIALS, tmp_path / "keys", "127.0.0.2"], check=True)
    cert, key = tmp_path / "keys/tls.crt", tmp_path / "keys/tls.key"
    with ServerProcess("127.0.0.2:0", "--tls-cert", cert, "--tls-key", key) as server:
        assert serves(server.address, tls_ca=cert)


DAMAGES = {
    "emptied": lambda path, _: path.write_text(""),
    "cut short": lambda path, _: path.write_text(
        path.read_text()[: min(150, path.stat().st_size // 2)]
    ),
    "removed": lambda path, _: path.unlink(),
    "mismatched": lambda path, successor: path.write_text(successor.read_text()),
}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(("tls.crt", damage) for damage in DAMAGES),
        ("tls.key", "emptied"),
        ("tls.key", "mismatched"),
        ("ca.crt", "emptied"),
        ("ca.crt", "cut short"),
        ("token", "emptied"),
        ("token", "cut short"),
    ],
)
def test_the_last_good_credentials_serve_through_a_bad_rotation(tmp_path, name, damage):
    for folder in ["first", "next"]:
        subprocess.run([MAKE_CREDENTIALS, tmp_path / folder], check=True)
        (tmp_path / folder / "ca.crt").write_bytes((tmp_path / folder / "tls.crt").read_bytes())
    live = tmp_path / "live"
    live.mkdir()

    def install(folder):
        for path in (tmp_path / folder).iterdir():
            (live / path.name).write_bytes(path.read_bytes())

    def admits(folder):
        cert, key, token = (tmp_path / folder / file for file in ["tls.crt", "tls.key", "token"])
        return serves(server.address, tls_ca=cert, tls_cert=cert, tls_key=key) and serves(
            server.address, tls_ca=cert, token=token.read_text()
        )

    def stale_files():
        lines = metrics_of(server).splitlines()
        return [line for line in lines if line.startswith("quantd_cred") and line.endswith(" 1")]

    install("first")
    flags = ["--tls-cert", live / "tls.crt", "--tls-key", live / "tls.key"]
    flags += ["--tls-client-ca", live / "ca.crt", "--token-file", live / "token"]
    with ServerProcess("127.0.0.1:0", *flags, "--metrics-listen=127.0.0.1:0") as server:
        DAMAGES[damage](live / name, tmp_path / "next" / name)
        kind = {"ca.crt": "client_ca", "token": "tokens"}.get(name, "certificate")
        assert wait_until(stale_files) == [f'quantd_credentials_stale{{file="{kind}"}} 1']
        assert server.word_after("warning still using the earlier ") == f"{kind}:"
        assert admits("first")
        install("next")
        wait_until(lambda: not stale_files() and admits("next"))


def test_running_out_of_descriptors_shows_in_health_and_passes():
    flags = ["--health-listen=127.0.0.1:0"]
    with ServerProcess("127.0.0.1:0", *flags, prefix=limited(nofile=256)) as server:
        health = server.word_after("health is at ")
        with Client(server.address, retries=0) as earlier, contextlib.ExitStack() as idle:
            earlier.dynamic_quant(np.float32([1]))
            for _ in range(320):
                idle.enter_context(connect(server.address))
            wait_until(lambda: not is_ready(health))
            assert server.word_after("near its limit of ") == "256"
            assert earlier.dynamic_quant(np.float32([1])).y == 127
            # They have said nothing, so the server closes them by itself.
            wait_until(lambda: is_ready(health) and serves(server.address))


@pytest.mark.parametrize("reader", ["stalls", "has gone"])
def test_an_unread_log_holds_up_neither_calls_nor_stopping(socket_folder, reader):
    log, stderr = os.pipe()
    # With these, gRPC logs on its own threads during each call.
    tracing = ["env", "GRPC_VERBOSITY=debug", "GRPC_TRACE=api,http"]
    address = f"unix:{socket_folder}/unread"
    with (
        open(log, "rb") as unread,
        open(stderr, "wb"),
        ServerProcess(address, "--log-level=debug", prefix=tracing, stderr=stderr) as server,
    ):
        if reader == "has gone":
            unread.close()
        with Client(address, timeout=20) as client:
            for _ in range(1500):
                client.dynamic_quant(np.float32([1]))
        server.terminate()
        assert server.wait(20) == 0


def test_a_unix_socket_is_taken_only_from_a_dead_server(socket_folder):
    path = Path(socket_folder, "taken")
    command = [program("quantd"), f"--listen=unix:{path}"]
    with ServerProcess(f"unix:{path}") as first:
        second = subprocess.run(command, capture_output=True, timeout=20)
        assert second.returncode == 1
        assert b"in use by a running server" in second.stderr
        assert serves(first.address)
        assert Client(first.address).empty((2,), np.int8).shape == (2,)
        first.kill()
    with ServerProcess(f"unix:{path}") as successor:
        assert serves(successor.address)
        assert Client(successor.address).empty((2,), np.int8).shape == (2,)
    assert not list(path.parent.glob("taken*"))

    path.write_text("mine")
    assert b"no socket" in subprocess.run(command, capture_output=True, timeout=20).stderr
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    "method",
    [
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "grpc.health.v1.Health/Check",
        "grpc.health.v1.Health/Watch",
        "inference.GRPCInferenceService/ServerLive",
        "inference.GRPCInferenceService/ModelInfer",
        "quantd.v1.Quantd/Missing",
    ],
)
def test_a_stranger_costs_no_more_than_one_copy_of_a_message(tmp_path, method):
    size = 80 * MIB
    # A health check has its service's name in the same field.
    request = reflection_pb2.ServerReflectionRequest(host="x" * size).SerializeToString()
    (tmp_path / "tokens").write_text("secret\n")
    flags = ["--memory-budget=64MiB", "--token-file", tmp_path / "tokens"]
    with ServerProcess("127.0.0.1:0", *flags) as server, own_channel(server.address) as channel:
        before = server.peak_memory()
        with pytest.raises(grpc.RpcError):
            next(channel.unary_stream(f"/{method}")(request, timeout=20))
        assert server.peak_memory() - before < size + 24 * MIB
        assert is_ready(server.address)


def test_queued_calls_in_tiny_chunks_stay_within_the_documented_bound():
    def copying(size):
        call = messages.Call(op="dtype_cast", attributes={"dtype": {"string_value": "uint8"}})
        call.inputs.add(name="x", dtype="uint8", shape=[size])
        return messages.RunRequest(call=call)

    data = bytes(range(256)) * 256
    tiny = copying(len(data))
    for i in range(len(data)):
        tiny.chunks.add(tensor="x", data=data[i : i + 1])
    flags = ["--memory-budget=64MiB", "--queue-timeout=100", "--metrics-listen=127.0.0.1:0"]
    with ServerProcess("127.0.0.1:0", *flags) as server, own_channel(server.address) as channel:

        def queued():
            return int(metrics_of(server).split("\nquantd_queued_requests ")[1].split()[0])

        run = channel.unary_stream("/quantd.v1.Quantd/Run", None, messages.RunResponse.FromString)
        done = threading.Event()

        def hold():
            yield copying(1 << 40).SerializeToString()
            done.wait()

        # The last of these waits for the budget, and so all that follow queue up behind it.
        holders = [channel.stream_stream("/quantd.v1.Quantd/Run")(hold()) for _ in range(2)]
        try:
            wait_until(lambda: queued() == 1)
            request = tiny.SerializeToString()
            calls = [run(request) for _ in range(200)]
            wait_until(lambda: queued() == 201)
        finally:
            for holder in holders:
                holder.cancel()
            done.set()
        for call in calls:
            assert b"".join(chunk.data for reply in call for chunk in reply.chunks) == data
        assert server.peak_memory() < (64 + 384) * MIB
