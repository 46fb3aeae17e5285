#!/usr/bin/env bash
# usage: wheel_test.sh PYTHON WHEEL_FOLDER
# Installs the wheels in a new environment and, with nothing else on the PATH, quantizes an array,
# writes a checkpoint of a real model, and calls the server that came with them.
set -euo pipefail

scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
wheels=$(readlink -f "$2")
# The release that the other tests download with.
transport=$(grep '^httpx2==' "$(dirname "$0")/../interop/requirements.txt")
"$1" -m venv "$scratch/venv"
cd "$scratch"
venv/bin/pip install --quiet --disable-pip-version-check --no-compile --find-links "$wheels" \
  "$(echo "$wheels"/quantd-*.whl)[engine]" huggingface_hub "$transport"
model=$(venv/bin/python -c 'import huggingface_hub as hub
print(hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct",
                            allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))')
alone=(env -i "PATH=$scratch/venv/bin")

"${alone[@]}" quantctl checkpoint "$model" from-cli --scheme FP8_DYNAMIC
"${alone[@]}" quantd --listen "unix:$scratch/socket" &
"${alone[@]}" python - "$model" "unix:$scratch/socket" <<'PYTHON'
import filecmp, os, sys
import numpy as np
import quantd

x = np.array([[1, -2, 254]], np.float32)
for operators in quantd, quantd.Client(sys.argv[2]):
    y, scale = operators.dynamic_quant(x)
    assert (y.tolist(), scale.tolist()) == ([[0, -1, 127]], [2]), (y, scale)
    # This one runs on the wheel's oneDNN.
    assert operators.gram(x).tolist() == (x.T @ x).tolist()

quantd.checkpoint(sys.argv[1], "from-python", scheme="FP8_DYNAMIC")
assert filecmp.cmp("from-cli/model.safetensors", "from-python/model.safetensors", shallow=False)
source_bytes = os.path.getsize(sys.argv[1] + "/model.safetensors")
assert os.path.getsize("from-cli/model.safetensors") < 0.7 * source_bytes
PYTHON
echo "The wheels work with $("$1" --version)"
