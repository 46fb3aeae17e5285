"""The largest models have more tensors and shards than any other test's."""

import json
import os
import struct
import subprocess
import sys


def write_mixture(folder, shards, experts):
    """Each shard has one layer, whose weights are a hole in the file."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "deepseek_v3"}))
    weight_map, size = {}, 8 * 128 * 2
    for layer in range(shards):
        file = f"model-{layer + 1:05}-of-{shards:05}.safetensors"
        modules = [f"self_attn.{leaf}_proj" for leaf in ("q", "o")]
        for expert in range(experts):
            modules += [f"mlp.experts.{expert}.{leaf}_proj" for leaf in ("gate", "up", "down")]
        header = {
            f"model.layers.{layer}.{module}.weight": {
                "dtype": "BF16",
                "shape": [8, 128],
                "data_offsets": [index * size, (index + 1) * size],
            }
            for index, module in enumerate(modules)
        }
        text = json.dumps(header).encode()
        (folder / file).write_bytes(struct.pack("<Q", len(text)) + text)
        os.truncate(folder / file, 8 + len(text) + len(modules) * size)
        weight_map |= dict.fromkeys(header, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def test_a_mixture_of_100000_tensors_in_500_shards_takes_little_memory(quantctl, tmp_path):
    write_mixture(tmp_path / "source", shards=500, experts=66)
    command = [quantctl, "checkpoint", tmp_path / "source", tmp_path / "out", "--scheme", "W4A16"]
    # A child inherits this process's peak, so quantctl is started by a small one.
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    output = subprocess.check_output([sys.executable, "-c", measure, *command], text=True)
    print(output)
    assert "stored 100000 (" in output
    assert int(output.split()[-1]) < 512 << 10
    index = json.loads((tmp_path / "out" / "model.safetensors.index.json").read_text())
    assert len(index["weight_map"]) == 300_000
    assert len(set(index["weight_map"].values())) == 500
