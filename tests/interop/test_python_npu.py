"""quantd.npu keeps torch_npu's signatures, shapes, dtypes and quirks."""

import pytest
import quantd.npu as torch_npu
import torch
from quantd import RequestError


@pytest.fixture(autouse=True, params=["in process", "on a server"])
def place(request, quantd, no_ambient_server, monkeypatch):
    if request.param == "on a server":
        monkeypatch.setenv("QUANTD_SERVER", quantd)
    torch.manual_seed(0)


def described(*tensors):
    return [(tensor.dtype, tuple(tensor.shape)) for tensor in tensors]


def test_quantize_divides_along_axis_1_and_multiplies_along_the_last_whatever_is_asked():
    x = torch.randn(2, 3, 12)
    scales = torch.tensor([0.1, 0.2, 0.3])
    divided = torch_npu.npu_quantize(x, scales, None, torch.qint8)
    assert torch.equal(divided, (x / scales[:, None]).round().to(torch.int8))
    scales = torch.arange(12.0)
    for axis in (-1, 0, 1):
        multiplied = torch_npu.npu_quantize(x, scales, None, torch.qint8, axis, False)
        assert torch.equal(multiplied, (x * scales).round().to(torch.int8))
    y = torch_npu.npu_quantize(
        torch.randn(1, 1, 12).bfloat16(), scales.bfloat16() + 1, None, torch.qint8, -1
    )
    assert described(y) == [(torch.int8, (1, 1, 12))]


@pytest.mark.parametrize("dtype", [torch.quint4x2, torch.int32, torch_npu.int4])
def test_int4_comes_back_in_int32_words(dtype):
    x = torch.tensor([[-8.0, -1, 0, 1, 2, 3, 4, 7]])
    assert torch_npu.npu_quantize(x, torch.ones(1), None, dtype, -1, False).tolist() == [
        [0x743210F8]
    ]
    assert described(torch_npu.npu_dynamic_quant(x.half(), dst_type=dtype)[0]) == [
        (torch.int32, (1, 1))
    ]


def test_dtype_cast_and_its_gradients():
    assert torch_npu.npu_dtype_cast(torch.tensor([0, 0.5, -1.0]), dtype=torch.int).tolist() == [
        0,
        0,
        -1,
    ]
    packed = torch_npu.npu_dtype_cast(torch.tensor([6.0, -6]), torch_npu.float4_e2m1fn_x2)
    assert (packed.dtype, packed.tolist()) == (torch.uint8, [0xF7])
    assert torch_npu.npu_dtype_cast(packed, torch.float32, torch_npu.float4_e2m1fn_x2).tolist() == [
        6,
        -6,
    ]

    x = torch.tensor([1.0, -2.5], requires_grad=True)
    (grad,) = torch.autograd.grad(
        torch_npu.npu_dtype_cast(x, torch.float16).square().sum(), x, create_graph=True
    )
    assert (grad.dtype, grad.tolist()) == (torch.float32, [2, -5])
    assert torch.autograd.grad(grad.sum(), x)[0].tolist() == [2, 2]


def test_trans_quant_param():
    y = torch_npu.npu_trans_quant_param(torch.randn(16), torch.randn(16), 1)
    assert described(y) == [(torch.int64, (16,))]
    assert torch_npu.npu_trans_quant_param(torch.tensor([0.1])).item() == 0x40003DCCC000


def test_kronecker_quant():
    ones = [torch.ones(shape, dtype=torch.float16) for shape in [(16, 7, 16), (7, 7), (16, 16)]]
    y, scale = torch_npu.npu_kronecker_quant(*ones)
    assert described(y, scale) == [(torch.int32, (16, 7, 2)), (torch.float32, (16,))]
    assert (y == 0x77777777).all() and (scale == 16).all()
    assert (torch_npu.npu_kronecker_quant(*ones, 0.5)[1] == 8).all()
    y, scale = torch_npu.npu_kronecker_quant(*ones, dst_dtype=torch_npu.float4_e2m1fn_x2)
    assert described(y, scale) == [(torch.uint8, (16, 56)), (torch.uint8, (16, 2, 2))]


def test_dynamic_operators():
    y, scale = torch_npu.npu_dynamic_quant(torch.tensor([[0.7261, 0.3726, 0.9126]]).half())
    assert (y.tolist(), described(scale)) == ([[101, 52, 127]], [(torch.float32, (1,))])
    smooth = torch.tensor([0.8042, 0.0884, 0.8901]).half()
    y, _ = torch_npu.npu_dynamic_quant(
        torch.tensor([[0.668, 0.9492, 0.0845]]).half(), smooth_scales=smooth
    )
    assert y.tolist() == [[127, 20, 18]]
    y, scale = torch_npu.npu_dynamic_block_quant(
        torch.rand(3, 4).half(), min_scale=0, dst_type=1, row_block_size=1, col_block_size=128
    )
    assert described(y, scale) == [(torch.int8, (3, 4)), (torch.float32, (3, 1))]

    x = torch.full((2, 96), 7.0)
    y, scale = torch_npu.npu_dynamic_mx_quant(x)
    assert described(y, scale) == [(torch.uint8, (2, 48)), (torch.uint8, (2, 2, 2))]
    assert scale[0].flatten().tolist() == [127, 127, 127, 0]
    assert torch_npu.npu_dynamic_mx_quant(x, scale_alg=2)[1][0, 0, 0] == 128
    y, scale = torch_npu.npu_dynamic_mx_quant(x * 70, dst_type=torch.float8_e4m3fn, scale_alg=1)
    assert (y.dtype, scale[0, 0, 0]) == (torch.float8_e4m3fn, 128)


@pytest.mark.parametrize(
    ("call", "argument", "value"),
    [
        (torch_npu.npu_dynamic_quant, "group_index", torch.tensor([1, 2])),
        (torch_npu.npu_dynamic_quant, "quant_mode", "perchannel"),
        (torch_npu.npu_dynamic_quant, "dst_type_max", 15.0),
        (torch_npu.npu_dynamic_quant, "dst_type", 1000),
        (torch_npu.npu_dynamic_block_quant, "min_scale", 0.5),
        (torch_npu.npu_dynamic_block_quant, "round_mode", "hybrid"),
        (torch_npu.npu_dynamic_mx_quant, "axis", 0),
        (torch_npu.npu_dynamic_mx_quant, "round_mode", "floor"),
        (torch_npu.npu_dynamic_mx_quant, "block_size", 64),
        (torch_npu.npu_dynamic_mx_quant, "scale_alg", 1),
        (torch_npu.npu_dynamic_mx_quant, "dst_type_max", 7.0),
        (torch_npu.npu_dynamic_mx_quant, "max_low_bound", 1e-6),
    ],
)
def test_what_is_not_offered_is_refused_by_name(call, argument, value):
    with pytest.raises(RequestError, match=f"^{argument} is "):
        call(torch.ones(2, 64), **{argument: value})


@pytest.mark.parametrize("limit", [0.0, 6.0, 7.0])
def test_scale_alg_2_rounds_a_float16_amax_to_bfloat16(limit):
    amaxes = torch.arange(1, 0x7C00, dtype=torch.int16).view(torch.float16)[:, None].expand(-1, 2)

    def codes(x):
        return torch_npu.npu_dynamic_mx_quant(x, scale_alg=2, dst_type_max=limit)[1][:, 0, 0]

    assert torch.equal(codes(amaxes), codes(amaxes.bfloat16()))
    assert codes(torch.tensor([[6.01, 0]], dtype=torch.float16)).tolist() == [127]


def test_the_casts_backward_casts_to_what_the_input_held():
    grad = torch.tensor([24.0])
    assert described(torch_npu.npu_dtype_cast_backward(grad, torch.float16)) == [
        (torch.float16, (1,))
    ]
    coded = torch_npu.npu_dtype_cast_backward(grad, torch.uint8, input_dtype=torch_npu.hifloat8)
    assert coded.tolist() == [0x42]
    assert torch_npu.npu_dtype_cast_backward(coded, torch.float32, torch_npu.hifloat8) == 24


def test_int4pack_takes_the_low_four_bits():
    weight = torch.tensor([[-8, -1, 0, 1, 18, 2**31 - 13, -(2**31) + 4, 7]], dtype=torch.int32)
    assert torch_npu.npu_convert_weight_to_int4pack(weight).tolist() == [[0x743210F8]]
    stack = torch_npu.npu_convert_weight_to_int4pack(weight.repeat(2, 3, 2))
    assert described(stack) == [(torch.int32, (2, 3, 2))]


def test_int4pack_looks_up_floats_by_their_top_ten_bits():
    weight = torch.tensor([[0.5, -0.0, 1.7, -6, 8, torch.nan, 0.25, 3]])
    packed = torch_npu.npu_convert_weight_to_int4pack(weight)
    assert (packed.dtype, packed.view(torch.int32).tolist()) == (torch.float32, [[0x5000F381]])


@pytest.mark.parametrize(("scales", "offsets"), [(8, 8), (1, 1), (8, 1), (1, 8), (8, 0)])
def test_anti_quant_adds_the_offset(scales, offsets):
    x = torch.randint(-8, 8, (8, 8), dtype=torch.int8)
    scale, offset = torch.rand(scales) + 0.1, torch.randn(offsets) if offsets else None
    wanted = (x + (0 if offset is None else offset)) * scale
    assert torch.equal(torch_npu.npu_anti_quant(x, scale, offset=offset), wanted.half())
    words = torch_npu.npu_convert_weight_to_int4pack(x.int())
    options = {"offset": offset, "dst_dtype": torch.bfloat16, "src_dtype": torch.quint4x2}
    assert torch.equal(torch_npu.npu_anti_quant(words, scale, **options), wanted.bfloat16())


def test_anti_quant_reads_bytes_as_hifloat8():
    codes = torch.tensor([0x42], dtype=torch.uint8)
    assert torch_npu.npu_anti_quant(codes, torch.tensor([0.5])).tolist() == [12]
    with pytest.raises(RequestError, match=r"^src_dtype is int8"):
        torch_npu.npu_anti_quant(codes, torch.ones(1), src_dtype=torch.int8)


@pytest.mark.parametrize("dtype", [torch_npu.float4_e2m1fn_x2, torch_npu.float8_e4m3fn, 23])
def test_anti_mx_quant_undoes_mx(dtype):
    x = torch.tensor([6, -4, 1.5, 0]).repeat(2, 24) * torch.tensor([[2.0**-9], [32]])
    y, scale = torch_npu.npu_dynamic_mx_quant(x, dst_type=dtype)
    assert torch.equal(torch_npu.npu_anti_mx_quant(y, scale, src_type=dtype), x.bfloat16())
    with pytest.raises(RequestError, match=r"^src_type is "):
        torch_npu.npu_anti_mx_quant(x, scale, src_type=dtype)


def test_these_calls_compile():
    def restored(x):
        words = torch_npu.npu_convert_weight_to_int4pack(x)
        floats = torch_npu.npu_anti_quant(words, torch.ones(1), offset=torch.ones(1))
        return torch_npu.npu_anti_mx_quant(*torch_npu.npu_dynamic_mx_quant(floats, dst_type=292))

    x = torch.randint(-8, 8, (3, 64), dtype=torch.int32)
    torch.compiler.reset()
    assert torch.equal(torch.compile(restored, backend="eager")(x), (x + 1).bfloat16())


@pytest.mark.parametrize("name", ["npu_add_rms_norm_quant", "npu_dequant_swiglu_quant"])
def test_fused_quantizers_are_refused_by_name(name):
    assert not hasattr(torch_npu, name)
    with pytest.raises(AttributeError, match=f"^{name} is not offered"):
        getattr(torch_npu, name)


def test_the_server_that_is_named_is_the_one_that_is_called(monkeypatch, socket_folder):
    monkeypatch.setenv("QUANTD_SERVER", f"unix:{socket_folder}/absent")
    with pytest.raises(ConnectionError):
        torch_npu.npu_dtype_cast(torch.ones(1), torch.int8)
