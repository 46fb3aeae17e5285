"""quantctl refuses input past its limits quickly, and below them takes only what the job needs."""

import json
import struct
import subprocess

import numpy as np
import pytest
from conftest import limited
from safetensors.numpy import load_file, save_file
from test_checkpoint_failures import make_model

MIB = 1 << 20
ENTRY = b'{"t":{"dtype":"U8","shape":[0],"data_offsets":[0,0],'


def repeated(start, part, size):
    return start + part * (size // len(part))


@pytest.mark.parametrize(
    ("start", "part", "words"),
    [
        (b"", b"[", "not a JSON object"),
        (b'{"t":', b"[", "not a JSON object"),
        (b"{", b'"t":{', "nests more than 16 levels"),
        (ENTRY + b'"x":', b"[", "nests more than 16 levels"),
        (ENTRY + b'"shape":[', b"1,", "over 64 numbers"),
        (b'{"__metadata__":', b'{"a":', "not a string"),
    ],
)
def test_a_huge_header_is_refused_under_a_memory_cap(quantctl, tmp_path, start, part, words):
    header = repeated(start, part, 90 * MIB)
    (tmp_path / "f").write_bytes(struct.pack("<Q", len(header)) + header)
    command = [*limited(data=200 * MIB), quantctl, "inspect", tmp_path / "f"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, words in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize(
    ("start", "part", "words"),
    [
        (b"", b'{"a":', "nests more than 100 levels"),
        (b'{"a":[', b"0,", "over 2000000 values"),
        (b'{"a":[', b"{},", "over 2000000 values"),
    ],
)
def test_a_huge_config_is_refused_under_a_memory_cap(quantctl, tmp_path, start, part, words):
    make_model(tmp_path / "model", 1, [])
    (tmp_path / "model/config.json").write_bytes(repeated(start, part, 40 * MIB))
    command = [*limited(data=400 * MIB), quantctl, "checkpoint", "model", "out", "--scheme=W8A8"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, words in run.stderr) == (2, True), run.stderr


def test_a_model_may_have_more_shards_than_the_process_has_descriptors(quantctl, tmp_path):
    make_model(tmp_path / "model", 520, [])
    few = [*limited(nofile=64), quantctl, "--device=cpu"]
    subprocess.run([*few, "checkpoint", "model", "out", "--scheme=W8A8"], cwd=tmp_path, check=True)
    last = load_file(tmp_path / "out/model-00520-of-00520.safetensors")
    assert (last["layers.99.o_proj.weight"] == 127).all()
    compared = subprocess.check_output([*few, "compare", "model", "out", "--json"], cwd=tmp_path)
    assert len(json.loads(compared)["tensors"]) == 520


@pytest.mark.parametrize("form", ["layers.{}.o_proj", r"re:.*\.{}\.o_proj$"])
def test_many_ignore_patterns_cost_little_more_than_none(quantctl, tmp_path, form):
    (tmp_path / "config.json").write_text("{}")
    names = [f"model.layers.{i}.o_proj.weight" for i in range(10_000)]
    save_file(dict.fromkeys(names, np.ones((2, 2), np.float32)), tmp_path / "model.safetensors")
    command = [quantctl, "checkpoint", tmp_path, f"{tmp_path}-out", "--scheme=W8A8", "--dry-run"]

    def instructions(patterns):
        """A count, which unlike a time does not depend on what else the machine is doing."""
        counter = [
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=no",
            "--cachegrind-out-file=/dev/null",
        ]
        flags = [f"--ignore={pattern}" for pattern in patterns]
        run = subprocess.run(
            [*counter, *command, *flags], capture_output=True, text=True, check=True
        )
        assert f"stored {len(names) - len(patterns)} (" in run.stdout
        return int(run.stderr.split("refs:")[1].split()[0].replace(",", ""))

    ratio = instructions([form.format(i) for i in range(0, 10_000, 10)]) / instructions([])
    print(f"{ratio:.2f} times the instructions")
    assert ratio < 5
