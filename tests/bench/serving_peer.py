"""Triton Inference Server, with the same PyTorch code as the peers in the caller's process."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tritonclient.grpc
from cases import Case
from torch import Tensor

_DATATYPES = {"torch.bfloat16": "TYPE_BF16", "torch.float32": "TYPE_FP32"}


def _write_model(repository: Path, case: Case, inputs: dict[str, Tensor]) -> None:
    folder = repository / case.op / "1"
    folder.mkdir(parents=True)
    # The backend's interpreter knows nothing of this one's environment.
    (folder / "model.py").write_text(
        f"import sys\nsys.path[:0] = {sys.path}\nfrom serving_model import TritonPythonModel\n"
    )
    tensors = [
        f'input {{name: "{name}" data_type: {_DATATYPES[str(t.dtype)]} dims: {[-1] * t.dim()}}}'
        for name, t in inputs.items()
    ]
    # Outputs go as bytes, since the protocol lacks most of their dtypes.
    outputs = [f'output {{name: "{i}" data_type: TYPE_UINT8 dims: [-1]}}' for i in ("y", "scale")]
    parameter = f'parameters {{key: "case" value {{string_value: {json.dumps(case.name)}}}}}'
    lines = ['backend: "python"', "instance_group {kind: KIND_CPU}", *tensors, *outputs, parameter]
    (folder.parent / "config.pbtxt").write_text("\n".join(lines))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _await_ready(server: "subprocess.Popen[bytes]", address: str, log: Path) -> None:
    while server.poll() is None:
        try:
            with tritonclient.grpc.InferenceServerClient(address) as client:
                if client.is_server_ready():
                    return
        except tritonclient.grpc.InferenceServerException:
            time.sleep(0.2)
    raise RuntimeError(f"Triton has stopped:\n{log.read_text()}")


@contextmanager
def triton_serving(models: list[tuple[Case, dict[str, Tensor]]]) -> Iterator[str]:
    """Serves each case under its operator's name. It runs the server that PyTriton carries with
    the Python backend alone, which saves the hop to PyTriton's own process."""
    package = importlib.util.find_spec("pytriton")
    assert package and package.origin
    installed = Path(package.origin).parent / "tritonserver"
    stub = installed / "python_backend_stubs" / "{}.{}".format(*sys.version_info)
    with tempfile.TemporaryDirectory() as work:
        backend, repository, log = Path(work, "python"), Path(work, "models"), Path(work, "log")
        backend.mkdir()
        for file in (*(installed / "backends" / "python").iterdir(), *stub.iterdir()):
            (backend / file.name).symlink_to(file)
        for case, inputs in models:
            _write_model(repository, case, inputs)
        port = _free_port()
        command: list[str | Path] = [
            installed / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={work}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
        ]
        libraries = installed.parents[1] / "nvidia_pytriton.libs"
        environment = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server,
        ):
            try:
                _await_ready(server, f"127.0.0.1:{port}", log)
                yield f"127.0.0.1:{port}"
            finally:
                server.terminate()
