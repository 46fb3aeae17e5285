"""The operators under PyTorch's compilers, tracers and autograd."""

import random

import pytest
import quantd
import quantd.npu as torch_npu
import quantd.torch_ops
import torch
from torch._dynamo.testing import CompileCounter
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx


def rows(count, columns=96):
    return torch.randn(count, columns, generator=torch.Generator().manual_seed(count))


def eye(size):
    return torch.eye(size, dtype=torch.float16)


def restored(x):
    y, scale = quantd.dynamic_quant(x, dtype="hifloat8")
    return quantd.dequantize(y, scale, axis=0, input_dtype="hifloat8")


def restored_from_blocks(x):
    blocks = {"row_block_size": 5, "col_block_size": 128}
    return quantd.dequantize(*quantd.dynamic_block_quant(x, **blocks), **blocks)


def mx_product(x):
    (a, a_scales), (b, b_scales) = quantd.dynamic_mx_quant(x), quantd.dynamic_mx_quant(x[1:])
    return quantd.quant_matmul(a, b, b_scales, pertoken_scale=a_scales, transpose_x2=True)


FUNCTIONS = {
    "amax": quantd.amax,
    "gram": quantd.gram,
    "cross": lambda x: quantd.cross(x, x[:, :5]),
    "calibrated_quant": lambda x: quantd.calibrated_quant(x, quantd.gram(x), dtype="int4"),
    "calibrated_quant, zero points": lambda x: quantd.calibrated_quant(x, zero_points=True),
    "dynamic_asymmetric_quant": lambda x: quantd.dynamic_asymmetric_quant(
        x, dtype="int4", col_block_size=32
    ),
    "dequantize": restored,
    "dequantize, blocks": restored_from_blocks,
    "dequantize, MX": lambda x: quantd.dequantize(*quantd.dynamic_mx_quant(x)),
    "dtype_cast": lambda x: quantd.dtype_cast(x, dtype=torch.float4_e2m1fn_x2),
    "dtype_cast_backward": lambda x: quantd.dtype_cast_backward(x, dtype=torch.float16),
    "dynamic_block_quant": lambda x: quantd.dynamic_block_quant(
        x, row_block_size=3, col_block_size=100
    ),
    "dynamic_mx_quant": quantd.dynamic_mx_quant,
    "dynamic_quant": lambda x: quantd.dynamic_quant(x, x[0], dtype="int4x8"),
    "flat_quant": lambda x: quantd.flat_quant(
        x[:, :16].reshape(-1, 2, 8).half(), eye(2), eye(8), clip_ratio=0.9
    ),
    "dynamic_mx_quant, down": lambda x: quantd.dynamic_mx_quant(x, axis=0),
    "quant_matmul": mx_product,
    "quantize": lambda x: quantd.quantize(x, 0.1, dtype=torch.int8),
    "trans_quant_param": quantd.trans_quant_param,
    "npu": lambda x: torch_npu.npu_dynamic_quant(torch_npu.npu_dtype_cast(x, torch.float16)),
}


def described(results):
    tensors = results if isinstance(results, tuple) else [results]
    return [(t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist()) for t in tensors]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def test_every_operator_has_a_function():
    assert set(quantd.torch_ops._INPUTS) == {name.split(",")[0] for name in FUNCTIONS} - {"npu"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_graph_serves_every_size_with_the_right_shapes(name):
    def with_shapes(x):
        results = FUNCTIONS[name](x)
        # These are computed from the symbols, and not from the results.
        return results, [t.shape for t in (results if isinstance(results, tuple) else [results])]

    counter = CompileCounter()
    compiled = torch.compile(with_shapes, fullgraph=True, dynamic=True, backend=counter)
    sizes = random.Random(0)
    for _ in range(12):
        x = rows(sizes.randrange(7, 200), 8 * sizes.randrange(26, 80))
        results, shapes = compiled(x)
        assert described(results) == described(FUNCTIONS[name](x))
        assert shapes == [shape for _, shape, _ in described(results)]
    assert counter.frame_count == 1


@pytest.mark.parametrize("block", [1, 7, 5000, 11008, 14336, 300_001])
def test_blocks_of_any_size_are_counted_rightly(block):
    def blocks(x):
        return quantd.dynamic_block_quant(x, col_block_size=block).scale.shape[1]

    compiled = torch.compile(blocks, fullgraph=True, dynamic=True, backend="eager")
    for columns in (2 * block + 9, 2 * block, 2 * block + 1, 3 * block):
        assert compiled(torch.ones(3, columns)) == -(-columns // block)


def test_a_changing_scale_is_not_compiled_in():
    def function(x, scale):
        return quantd.quantize(x, scale, dtype="int8")

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for scale in [i / 97 for i in range(1, 13)]:
        assert torch.equal(compiled(rows(4), scale), function(rows(4), scale))


def test_tracers_and_transforms_of_real_tensors_see_the_call():
    def amax(x):
        return quantd.amax(x)

    x, other = rows(2), rows(3)[:2] * 9
    assert make_fx(amax)(x)(other) == torch.func.functionalize(amax)(other) == other.abs().max()
    assert torch.equal(torch.vmap(amax)(x), x.abs().amax(1))
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert amax(x).shape == ()
    with pytest.raises(quantd.RequestError, match="scales is on the meta device"):
        torch.ops.quantd.quantize(x, torch.ones(1, device="meta"), dtype="int8")


def test_a_size_that_no_rule_explains_is_compiled_again():
    def columns(x):
        p1, p2 = eye(x.shape[1]), eye(x.shape[2])
        return quantd.flat_quant(x, p1, p2, dtype="float4_e2m1").scale.shape

    compiled = torch.compile(columns, fullgraph=True, dynamic=True, backend="eager")
    for shape in [(5, 4, 16), (5, 12, 16), (9, 12, 32)]:
        x = torch.ones(shape, dtype=torch.float16)
        assert compiled(x) == columns(x)


def test_inductor_compiles_around_them():
    def model(x):
        return restored(x.abs()) + 1

    compiled = torch.compile(model, fullgraph=True)
    for count in (4, 9, 33):
        assert torch.equal(compiled(rows(count)), model(rows(count)))


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_batch_free(strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return restored(x)

    batch = torch.export.Dim("batch")
    program = torch.export.export(Model(), (rows(4),), dynamic_shapes=[{0: batch}], strict=strict)
    assert "quantd.dynamic_quant" in str(program.graph)
    assert torch.equal(program.module()(rows(50)), restored(rows(50)))


def test_fake_and_meta_tensors_get_shapes_and_errors():
    with FakeTensorMode():
        y, scale = quantd.dynamic_mx_quant(torch.empty(5, 100))
        assert (y.shape, scale.shape) == ((5, 50), (5, 2, 2))
        with pytest.raises(quantd.RequestError, match=r"x\.dtype is int8"):
            quantd.dynamic_quant(torch.empty(5, 100, dtype=torch.int8))
    assert quantd.dynamic_quant(torch.empty(5, 100, device="meta")).scale.is_meta


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("amax", (rows(5),), {}),
        ("dynamic_asymmetric_quant", (rows(5),), {}),
        ("dynamic_quant", (rows(5), rows(1)[0]), {"dtype": "int4"}),
        ("quantize", (rows(5), rows(1)[0]), {"dtype": "int8", "axis": 1}),
        ("dtype_cast", (rows(5).requires_grad_(),), {"dtype": "float16"}),
    ],
)
def test_opcheck(name, inputs, attributes):
    torch.library.opcheck(getattr(torch.ops.quantd, name).default, inputs, attributes)


def test_only_the_cast_has_a_gradient():
    x = torch.tensor([[1.0, -2.5]], requires_grad=True)
    quantd.dtype_cast(x, dtype=torch.float16).square().sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float32, [[2, -5]])
    assert not quantd.dynamic_quant(x).scale.requires_grad
