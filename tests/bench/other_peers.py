"""The operators in ONNX Runtime and torchao, where they have them."""

from collections.abc import Callable

import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.quantization import quant_primitives as ao

ONNX_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float64: TensorProto.DOUBLE,
    torch.int8: TensorProto.INT8,
    torch.uint8: TensorProto.UINT8,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float8_e5m2: TensorProto.FLOAT8E5M2,
    torch.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
}


def onnx_call(
    nodes: list[onnx.NodeProto], inputs: dict[str, Tensor], y: torch.dtype
) -> Callable[[], object]:
    """Binds the graph to `inputs` and to an output of its own, so that a call copies nothing."""
    tensors = inputs | {"y": torch.empty(inputs["x"].shape, dtype=y)}
    infos = [
        helper.make_tensor_value_info(name, ONNX_TYPES[t.dtype], t.shape)
        for name, t in tensors.items()
    ]
    graph = helper.make_graph(nodes, "peer", infos[:-1], infos[-1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, t in tensors.items():
        bind = binding.bind_output if name == "y" else binding.bind_input
        bind(name, "cpu", 0, ONNX_TYPES[t.dtype], tuple(t.shape), t.data_ptr())

    def call() -> Tensor:
        session.run_with_iobinding(binding)
        return tensors["y"]

    return call


def _axis_of(scales: Tensor) -> int:
    return 0 if scales.dim() == 2 else 1


def onnx_quantize(x: Tensor, scales: Tensor, dtype: str) -> Callable[[], object]:
    y = getattr(torch, dtype)
    flat = scales.flatten()
    # QuantizeLinear takes no bfloat16 on the CPU.
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node(
            "QuantizeLinear", ["wide", "scales", "zeros"], ["y"], axis=_axis_of(scales)
        ),
    ]
    return onnx_call(nodes, {"x": x, "scales": flat, "zeros": torch.zeros(flat.shape, dtype=y)}, y)


def onnx_dequantize(x: Tensor, scales: Tensor, dtype: str) -> Callable[[], object]:
    y = getattr(torch, dtype)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scales"], ["wide"], axis=_axis_of(scales)),
        helper.make_node("Cast", ["wide"], ["y"], to=ONNX_TYPES[y]),
    ]
    return onnx_call(nodes, {"x": x, "scales": scales.flatten()}, y)


def onnx_cast(x: Tensor, dtype: str) -> Callable[[], object]:
    y = getattr(torch, dtype)
    return onnx_call([helper.make_node("Cast", ["x"], ["y"], to=ONNX_TYPES[y])], {"x": x}, y)


def ao_quantize(x: Tensor, scales: Tensor, dtype: str) -> Callable[[], object]:
    grid = scales.reshape((1,) * (x.dim() - scales.dim()) + scales.shape)
    block = tuple(size // count for size, count in zip(x.shape, grid.shape, strict=True))
    y = getattr(torch, dtype)
    if y.is_floating_point:
        return lambda: ao._quantize_affine_float8(x, grid, y)
    zeros = torch.zeros(grid.shape, dtype=y)
    return lambda: ao.quantize_affine(x, block, grid, zeros, y)


def ao_rows(x: Tensor) -> Callable[[], object]:
    block = (1, x.shape[1])

    def call() -> object:
        scale, zero = ao.choose_qparams_affine(x, ao.MappingType.SYMMETRIC, block, torch.int8)
        return ao.quantize_affine(x, block, scale, zero, torch.int8)

    return call


def ao_mx(x: Tensor, dtype: str) -> Callable[[], object]:
    element = torch.float4_e2m1fn_x2 if dtype == "float4_e2m1" else getattr(torch, dtype)
    return lambda: to_mx(x, element, 32)
