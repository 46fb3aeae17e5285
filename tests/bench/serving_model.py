"""A model for Triton's Python backend: a case's PyTorch code, compiled, with no copies."""

import json
from typing import Any

import torch
import triton_python_backend_utils as backend
from cases import all_cases


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        name = config["parameters"]["case"]["string_value"]
        (case,) = (case for case in all_cases() if case.name == name)
        self._inputs = [tensor["name"] for tensor in config["input"]]
        self._compiled = torch.compile(case.in_torch, dynamic=False)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        tensors = (backend.get_input_tensor_by_name(request, name) for name in self._inputs)
        result = self._compiled(*(torch.from_dlpack(tensor.to_dlpack()) for tensor in tensors))
        outputs = result if isinstance(result, tuple) else (result,)
        return backend.InferenceResponse(
            [
                backend.Tensor.from_dlpack(name, torch.to_dlpack(t.view(torch.uint8).flatten()))
                for name, t in zip(("y", "scale"), outputs, strict=False)
            ]
        )
