"""`quantctl checkpoint` is cut off in the middle of its work, and loses nothing."""

import collections
import contextlib
import json
import os
import re
import shutil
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
    else:
        assert run.returncode == -fate
    if fate == signal.SIGKILL:
        assert [path.name for path in destination.iterdir()] == [".quantctl-partial"]
    else:
        assert not destination.exists()
    assert (source / "model.safetensors").read_bytes() == original

    subprocess.run(command, check=True)
    assert {path.name for path in destination.iterdir()} == {"config.json", "model.safetensors"}


def make_model(folder, shards, files):
    folder.mkdir()
    weight_map = {f"layers.{i}.o_proj.weight": f"part{i}.safetensors" for i in range(shards)}
    for name, file in weight_map.items():
        save_file({name: np.full((4, 8), shards, np.float32)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for name in ["config.json", *files]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps({"of": folder.name}))


def contents(folder):
    """What a loader would find in a folder."""
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {str(path): (folder / path).read_bytes() for path in paths if str(path)[0] != "."}


class Overwriting:
    """Replaces a model with one that has other shards and side files, beside the user's own."""

    def __init__(self, quantctl, folder):
        self.trace = folder / "trace"
        self.destination, self._original = folder / "out", folder / "original"
        make_model(folder / "a", 2, ["tokenizer.json", "added_tokens.json", "1_Dense/config.json"])
        make_model(folder / "b", 1, ["tokenizer.json", "1_Pooling/config.json"])
        flags = ["--scheme", "W8A8", "--device", "cpu", "--overwrite"]
        self.command = [quantctl, "checkpoint", folder / "b", self.destination, *flags]
        subprocess.run([quantctl, "checkpoint", folder / "a", self._original, *flags], check=True)
        self.users = {"train.py": b"mine", "LICENSE": b"mine too"}
        for name, data in self.users.items():
            (self._original / name).write_bytes(data)
        # As in a cache, one of the old files is a relative link.
        (self._original / "tokenizer.json").rename(folder / "blob")
        (self._original / "tokenizer.json").symlink_to("../blob")
        self.old = contents(self._original)
        subprocess.run([quantctl, "checkpoint", folder / "b", folder / "new", *flags], check=True)
        self.new = contents(folder / "new") | self.users

    def reset(self):
        shutil.rmtree(self.destination, ignore_errors=True)
        subprocess.run(["cp", "-a", self._original, self.destination], check=True)

    def run(self, *options, prefix=()):
        tracer = ["strace", "-o", self.trace, *options] if options else []
        return subprocess.run([*prefix, *tracer, *self.command], capture_output=True, timeout=60)

    def is_tidy(self):
        paths = self.destination.rglob("*")
        return not any(".quantctl" in str(path.resolve()) for path in paths)

    def calls(self, *options):
        """Each call of the main thread on the file system, as its name and its ordinal."""
        self.reset()
        traced = "%file,%desc" if os.environ.get("QUANTD_EVERY_CALL") else CHANGING_CALLS
        assert self.run("-y", f"--trace={traced}", *options).returncode == 0
        counts = collections.Counter()
        for line in self.trace.read_text().splitlines():
            if found := re.match(r"(\w+)\(", line):
                counts[found[1]] += 1
                if str(self.trace.parent) in line and found[1] != "execve":
                    yield found[1], counts[found[1]]


# With QUANTD_EVERY_CALL=1, the calls that only look are interrupted too, which takes minutes.
CHANGING_CALLS = "/^(mkdir|rmdir|rename|link|symlink|unlink|fallocate|pwrite|f(data)?sync|flock)"
NO_LINKS = "--inject=/^(sym)?link:error=EPERM"


@pytest.fixture
def overwriting(quantctl, tmp_path):
    return Overwriting(quantctl, tmp_path)


@pytest.mark.parametrize("fate", ["signal=INT", "signal=KILL", "error=EIO"])
def test_overwriting_leaves_one_whole_model_at_whichever_call_it_is_stopped(overwriting, fate):
    outcomes = collections.Counter()
    for call, ordinal in list(overwriting.calls()):
        overwriting.reset()
        run = overwriting.run(f"--trace={call}", f"--inject={call}:{fate}:when={ordinal}")
        where = f"{call} #{ordinal}: {run.returncode} {run.stderr}"
        found = contents(overwriting.destination)
        assert found in (overwriting.old, overwriting.new), where
        assert run.returncode != 0 or found == overwriting.new, where
        outcomes["new" if found == overwriting.new else "old"] += 1
        if fate == "signal=KILL":
            assert overwriting.run().returncode == 0, where
            assert contents(overwriting.destination) == overwriting.new, where
        assert overwriting.is_tidy(), where
    print(fate, dict(outcomes))
    assert min(outcomes["old"], outcomes["new"]) > 5


def test_without_links_a_kill_leaves_a_whole_model_that_the_next_run_puts_in_place(overwriting):
    renames = [call for call in overwriting.calls(NO_LINKS) if call[0].startswith("rename")]
    assert len(renames) > 10
    for call, ordinal in renames:
        overwriting.reset()
        overwriting.run(NO_LINKS, f"--inject={call}:signal=KILL:when={ordinal}")
        found = contents(overwriting.destination)
        if found not in (overwriting.old, overwriting.new):
            assert "config.json" not in found
            swap = overwriting.destination / ".quantctl-swap"
            is_moved = (swap / "old/tokenizer.json").is_symlink()
            linked = {"tokenizer.json": overwriting.old["tokenizer.json"]} if is_moved else {}
            assert (
                contents(swap / "old") | overwriting.users | linked == overwriting.old
                or contents(swap / "new") | overwriting.users == overwriting.new
            )
        # Without --overwrite it is refused, but only after it has tidied up.
        subprocess.run(overwriting.command[:-1], capture_output=True)
        assert contents(overwriting.destination) in (overwriting.old, overwriting.new)
        assert overwriting.is_tidy()


def test_a_read_only_subfolder_leaves_the_old_model(overwriting):
    overwriting.reset()
    (overwriting.destination / "1_Dense").chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    run = overwriting.run(prefix=as_a_user)
    assert run.returncode == 2
    assert b"1_Dense/config.json': Permission denied" in run.stderr
    assert contents(overwriting.destination) == overwriting.old
    assert overwriting.is_tidy()
