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
    assert torch_npu.npu_dynamic_mx_quant(x + 0.5, dst_type=297, scale_alg=2)[1][0, 0, 0] == 130
    y, scale = torch_npu.npu_dynamic_mx_quant(x * 70, dst_type=torch.float8_e4m3fn, scale_alg=1)
    assert (y.dtype, scale[0, 0, 0]) == (torch.float8_e4m3fn, 128)


@pytest.mark.parametrize(
    ("call", "argument", "value"),
    [
        (torch_npu.npu_dynamic_quant_asymmetric, "group_index", torch.tensor([1, 2])),
        (torch_npu.npu_dynamic_quant, "quant_mode", "perblock"),
        (torch_npu.npu_dynamic_quant, "dst_type_max", 15.0),
        (torch_npu.npu_dynamic_quant, "dst_type", 1000),
        (torch_npu.npu_dynamic_block_quant, "min_scale", -0.5),
        (torch_npu.npu_dynamic_block_quant, "round_mode", "hybrid"),
        (torch_npu.npu_dynamic_mx_quant, "axis", 2),
        (torch_npu.npu_dynamic_mx_quant, "round_mode", "ceil"),
        (torch_npu.npu_dynamic_mx_quant, "block_size", 48),
        (torch_npu.npu_dynamic_mx_quant, "scale_alg", 1),
        (torch_npu.npu_dynamic_mx_quant, "dst_type_max", 7.0),
        (torch_npu.npu_dynamic_mx_quant, "max_low_bound", 1e-6),
    ],
)
def test_what_is_not_offered_is_refused_by_name(call, argument, value):
    with pytest.raises(RequestError, match=rf"^(\w+: )?{argument} is "):
        call(torch.ones(2, 64), **{argument: value})


def test_scales_need_not_be_finite():
    scales = torch.tensor([torch.inf, torch.nan, 2])
    assert torch_npu.npu_quantize(torch.full((1, 3), 4.0), scales, None, 12).tolist() == [[0, 0, 2]]
    assert torch_npu.npu_trans_quant_param(scales)[0] == 0x40007F800000


@pytest.mark.parametrize(
    ("mode", "axes", "factors", "shape"),
    [
        ("pertoken", -1, (16,), (2, 5)),
        ("perchannel", -2, (5, 1), (2, 16)),
        ("pertensor", (0, 1, 2), (16,), (1,)),
    ],
)
@pytest.mark.parametrize("is_smoothed", [False, True])
def test_dynamic_quant_by_token_channel_and_tensor(mode, axes, factors, shape, is_smoothed):
    x, smooth = torch.randn(2, 5, 16).half() + 3, torch.rand(factors).half() + 0.5
    v = x.float() * smooth if is_smoothed else x.float()
    options = {"quant_mode": mode, "smooth_scales": smooth.flatten() if is_smoothed else None}
    y, scale = torch_npu.npu_dynamic_quant(x, **options)
    wanted = v.abs().amax(axes, keepdim=True) / 127
    assert torch.equal(scale, wanted.view(shape))
    assert torch.equal(y, (v / wanted).round().char())

    y, scale, offset = torch_npu.npu_dynamic_quant_asymmetric(x, **options)
    high = v.amax(axes, keepdim=True)
    wanted = (high - v.amin(axes, keepdim=True)) / 255
    assert torch.equal(scale, wanted.view(shape))
    assert torch.equal(offset, (127 - high / wanted).view(shape))
    assert torch.equal(y, (v / wanted + (127 - high / wanted)).round().char())


@pytest.mark.parametrize(
    "call", [torch_npu.npu_dynamic_quant, torch_npu.npu_dynamic_quant_asymmetric]
)
def test_each_group_has_its_own_smoothing(call):
    x, smooth = torch.randn(2, 3, 8).half(), torch.rand(3, 8).half()
    got = call(x, smooth_scales=smooth, group_index=torch.tensor([2, 2, 6], dtype=torch.int32))
    wanted = call(x.float() * smooth[[0, 0, 2, 2, 2, 2]].view(x.shape))
    assert all(map(torch.equal, got, wanted))
    with pytest.raises(RequestError, match="group_index"):
        call(x, smooth_scales=smooth, group_index=torch.tensor([3, 2, 6]))


def test_min_scale_is_a_ceiling():
    x = torch.tensor([[127.0, 20], [1.27, 0.5]])
    y, scale = torch_npu.npu_dynamic_block_quant(x, min_scale=4.0)
    assert y.tolist() == [[127, 80], [127, 50]]
    assert scale[0] == 0.25


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [
        ("rint", [0, 1, 2, 4, -2, 0]),
        ("round", [0.5, 1.5, 3, 6, -3, 0]),
        ("floor", [0, 1, 2, 4, -3, -0.5]),
    ],
)
def test_mx_roundings(mode, wanted):
    x = torch.tensor([0.25, 1.25, 2.5, 5, -2.5, -0.01])
    y, scale = torch_npu.npu_dynamic_mx_quant(x, round_mode=mode)
    assert torch_npu.npu_anti_mx_quant(y, scale, src_type=296).tolist() == wanted


def test_max_low_bound_spares_zeros():
    x = torch.tensor([[1e-3, 0], [0, 0]])
    _, scale = torch_npu.npu_dynamic_mx_quant(x, dst_type=292, scale_alg=1, max_low_bound=448.0)
    assert scale[:, 0, 0].tolist() == [127, 0]


def as_bytes(*tensors):
    return [(t.shape, t.contiguous().view(torch.uint8).flatten().tolist()) for t in tensors]


def test_mx_along_both_axes():
    x = torch.randn(2, 70, 40) * torch.rand(2, 70, 1)
    y1, scale1, y2, scale2 = torch_npu.npu_dynamic_mx_quant_with_dual_axis(x, dst_type=292)
    assert as_bytes(y1, scale1) == as_bytes(*torch_npu.npu_dynamic_mx_quant(x, dst_type=292))
    y, scale = torch_npu.npu_dynamic_mx_quant(x.mT, dst_type=292)
    assert as_bytes(y2, scale2) == as_bytes(y.mT, scale.transpose(1, 2))
    restored = torch_npu.npu_anti_mx_quant(y2, scale2, axis=-2)
    assert torch.equal(restored, torch_npu.npu_anti_mx_quant(y, scale).mT)


def test_a_tile_has_one_scale_in_both_layouts():
    exponents = torch.arange(9).view(3, 3)
    x = (2.0**exponents).repeat_interleave(32, 0).repeat_interleave(32, 1)[:70, :66]
    x = x * torch.tensor([4.0, -1]).repeat(70, 33)
    x[1::2] /= 2
    y, across, down = torch_npu.npu_dynamic_block_mx_quant(x)
    assert across[69].flatten().tolist() == [133, 134, 135, 0]
    assert down[:, 65].flatten().tolist() == [129, 132, 135, 0]
    for scale, axis in (across, -1), (down, -2):
        assert torch.equal(torch_npu.npu_anti_mx_quant(y, scale, axis=axis, src_type=296), x)


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch_npu.float4_e2m1fn_x2])
def test_grouped_mx_restarts_at_each_group(dtype):
    x, ends = torch.randn(200, 6) * torch.rand(200, 1), [0, 70, 70, 71, 200]
    y, scale = torch_npu.npu_grouped_dynamic_mx_quant(x, torch.tensor(ends), dst_type=dtype)
    assert scale.shape == (200 // 64 + 5, 6, 2)
    for i, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        codes, own = torch_npu.npu_dynamic_mx_quant(x[start:end], axis=0, dst_type=dtype)
        assert as_bytes(y[start:end], scale[start // 64 + i :][: len(own)]) == as_bytes(codes, own)


def test_format_cast_keeps_what_can_be_seen():
    x = torch.randint(-9, 9, (20, 40), dtype=torch.int8)
    nz = torch_npu.npu_format_cast(x, 29, customize_dtype=torch.int8)
    assert torch.equal(torch_npu.npu_format_cast(nz, torch_npu.Format.ND), x)
    assert nz.data_ptr() != x.data_ptr()
    with pytest.raises(RequestError, match=r"^acl_format is 3"):
        torch_npu.npu_format_cast(x, 3)


def test_the_compiler_leaves_a_tensors_bytes_alone():
    def codes(x):
        return torch_npu.npu_dynamic_quant(x, smooth_scales=x[:2] + 1, group_index=ends)

    x, ends = torch.randn(9, 40).half(), torch.tensor([4, 9])
    torch.compiler.reset()
    assert as_bytes(*torch.compile(codes, backend="aot_eager")(x)) == as_bytes(*codes(x))


@pytest.mark.parametrize("place", ["in process"], indirect=True)
def test_the_dynamic_modes_compile_to_one_graph():
    def results(x, smooth, ends):
        grouped = {"smooth_scales": smooth, "group_index": ends}
        return (
            *torch_npu.npu_dynamic_quant(x, **grouped),
            *torch_npu.npu_dynamic_quant_asymmetric(x, **grouped),
            *torch_npu.npu_dynamic_quant(x, quant_mode="pertensor"),
            *torch_npu.npu_dynamic_quant(x, quant_mode="perchannel"),
            *torch_npu.npu_dynamic_quant_asymmetric(x, quant_mode="pertensor"),
            *torch_npu.npu_dynamic_block_quant(x, min_scale=100.0),
            *torch_npu.npu_dynamic_mx_quant_with_dual_axis(torch_npu.npu_format_cast(x, 29)),
            *torch_npu.npu_dynamic_block_mx_quant(x),
            *torch_npu.npu_grouped_dynamic_mx_quant(x, ends),
        )

    torch.compiler.reset()
    compiled = torch.compile(results, fullgraph=True, backend="aot_eager")
    for rows in 70, 150:
        inputs = torch.randn(rows, 40).half(), torch.rand(2, 40).half(), torch.tensor([9, rows])
        assert as_bytes(*compiled(*inputs)) == as_bytes(*results(*inputs))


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
