"""`quantctl checkpoint` is cut off in the middle of its work, and leaves no model behind."""

import contextlib
import signal
import socket
import subprocess
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file


class Relay:
    """Passes one connection on to a server, and stalls once it has sent `limit` bytes there."""

    def __init__(self, server, limit):
        host, port = server.split(":")
        self.upstream = socket.create_connection((host, int(port)))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(60)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.limit = limit

    def run_until_stalled(self):
        with self.listener:
            self.client, _ = self.listener.accept()
        self.replies = threading.Thread(target=self.reply)
        self.replies.start()
        while self.limit > 0:
            data = self.client.recv(1 << 16)
            assert data, "quantctl hung up early"
            self.upstream.sendall(data)
            self.limit -= len(data)

    def reply(self):
        with contextlib.suppress(OSError):
            while data := self.upstream.recv(1 << 16):
                self.client.sendall(data)

    def close(self):
        with self.upstream, self.client:
            self.upstream.shutdown(socket.SHUT_RDWR)
            self.replies.join()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, "lost server"])
def test_interrupted_run_leaves_no_model(quantctl, quantd, tmp_path, fate):
    source, destination = tmp_path / "source", tmp_path / "destination"
    source.mkdir()
    (source / "config.json").write_text("{}")
    weights = {f"layers.{i}.o_proj.weight": np.ones((512, 512), np.float32) for i in range(16)}
    save_file(weights, source / "model.safetensors")
    original = (source / "model.safetensors").read_bytes()
    command = [quantctl, "checkpoint", source, destination, "--scheme", "W8A8"]

    relay = Relay(quantd, limit=len(original) * 3 // 4)
    remote = [*command, "--server", relay.address, "--retries", "0"]
    with subprocess.Popen(remote, stderr=subprocess.PIPE) as run:
        relay.run_until_stalled()
        rival = subprocess.run(command, capture_output=True)
        if fate != "lost server":
            run.send_signal(fate)
        relay.close()
        _, message = run.communicate()

    assert b"another quantctl is writing" in rival.stderr
    if fate == "lost server":
        assert run.returncode == 1
        assert b"cannot reach quantd" in message
        assert not destination.exists()
    else:
        assert run.returncode == -fate
        assert [path.name for path in destination.iterdir()] == [".quantctl-partial"]
    assert (source / "model.safetensors").read_bytes() == original

    subprocess.run(command, check=True)
    assert {path.name for path in destination.iterdir()} == {"config.json", "model.safetensors"}
