"""Linear layers on quantd.npu, in the forms that vllm-ascend gives them, against float64."""

import pytest
import quantd.npu as torch_npu
import torch
from quantd import RequestError

K, N = 320, 72
MXFP4 = {"dst_type": torch_npu.float4_e2m1fn_x2}
MX_SCALES = dict.fromkeys(["scale_dtype", "pertoken_scale_dtype"], torch_npu.float8_e8m0fnu)


@pytest.fixture(autouse=True, params=["in process", "on a server"])
def place(request, quantd, no_ambient_server, monkeypatch):
    if request.param == "on a server":
        monkeypatch.setenv("QUANTD_SERVER", quantd)
    torch.manual_seed(0)


@pytest.fixture(params=[1, 50])
def x(request, place):
    return torch.randn(request.param, K)


@pytest.fixture
def weight(place):
    return torch.randn(N, K)


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def assert_is_product(y, a, b, bias=0):
    """Within the documented bound for float32 sums, and one rounding to y's dtype."""
    a, b = a.double(), b.double()
    wanted = a @ b + bias
    bound = (K + 4) * 2**-24 * (a.abs() @ b.abs()) + torch.finfo(y.dtype).eps * wanted.abs()
    assert y.shape == wanted.shape
    assert ((y - wanted).abs() <= bound).all()


def w8a8_dynamic(x, weight, scale, bias):
    quantized, pertoken_scale = torch_npu.npu_dynamic_quant(x)
    return torch_npu.npu_quant_matmul(
        quantized, weight, scale, pertoken_scale=pertoken_scale, bias=bias, output_dtype=x.dtype
    )


def test_w8a8_with_a_scale_for_each_token(x, weight):
    x, bias = x.bfloat16(), torch.randn(N).bfloat16()
    w, scale = torch_npu.npu_dynamic_quant(weight)
    y = w8a8_dynamic(x, torch_npu.npu_format_cast(w.t().contiguous(), 29), scale, bias)
    a, a_scale = torch_npu.npu_dynamic_quant(x)
    assert_is_product(y, a * a_scale[:, None].double(), w.t() * scale.double(), bias)
    assert torch.equal(y, w8a8_dynamic(x, w.t(), scale, bias))


def test_static_w8a8_has_its_scales_cut_to_19_bits_unless_the_result_is_bfloat16():
    a, b, bias = codes(5, K), codes(K, N), torch.randint(-9999, 9999, (N,), dtype=torch.int32)
    scale = torch.rand(N) / 1000
    cut = (scale.view(torch.int32) & -(1 << 13)).view(torch.float32)
    sums = a.int() @ b.int() + bias

    def product(scale, dtype, **options):
        return torch_npu.npu_quant_matmul(a, b, scale, bias=bias, output_dtype=dtype, **options)

    assert torch.equal(product(scale, torch.int32), sums)
    assert torch.equal(product(scale, torch.bfloat16), (sums * scale).bfloat16())
    assert torch.equal(product(scale, torch.float16), (sums * cut).half())
    assert torch.equal(product(scale.view(torch.int32).long(), torch.float16), (sums * cut).half())
    shifted = (sums * cut - 3).round().clamp(-128, 127).char()
    assert torch.equal(product(scale, None, offset=torch.tensor([-2.8])), shifted)


def test_w4a4_in_either_packing(x, weight):
    a, a_scale = torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2)
    w, scale = torch_npu.npu_dynamic_quant(weight, dst_type=torch.quint4x2)
    a_values, w_values = (torch_npu.npu_anti_quant(c, torch.ones(1)) for c in (a, w))
    along_n = torch_npu.npu_convert_weight_to_int4pack(w_values.t().int())
    for packed in w.t(), along_n:
        y = torch_npu.npu_quant_matmul(
            a, packed, scale, pertoken_scale=a_scale, output_dtype=torch.float32
        )
        assert_is_product(y, a_values * a_scale[:, None].double(), w_values.t() * scale.double())


def mx_values(y, scale, dtype, axis=-1):
    return torch_npu.npu_anti_mx_quant(y, scale, src_type=dtype, dst_type=torch.float32, axis=axis)


def mxfp4(x, weight, scale, bias):
    quantized, pertoken_scale = torch_npu.npu_dynamic_mx_quant(x, round_mode="round", **MXFP4)
    return torch_npu.npu_quant_matmul(
        quantized,
        weight,
        scale,
        pertoken_scale=pertoken_scale,
        bias=bias,
        output_dtype=x.dtype,
        x1_dtype=torch_npu.float4_e2m1fn_x2,
        x2_dtype=torch_npu.float4_e2m1fn_x2,
        group_sizes=[1, 1, 32],
        **MX_SCALES,
    )


def test_mxfp4(x, weight):
    bias = torch.randn(N)
    a = mx_values(*torch_npu.npu_dynamic_mx_quant(x, round_mode="round", **MXFP4), 296)
    w, scale = torch_npu.npu_dynamic_mx_quant(weight, **MXFP4)
    values = mx_values(w, scale, 296).t()
    assert_is_product(mxfp4(x, w.t(), scale.transpose(0, 1), bias), a, values, bias)
    down = torch_npu.npu_dynamic_mx_quant(weight.t(), axis=0, **MXFP4)
    assert_is_product(mxfp4(x, *down, bias), a, values, bias)


def test_both_factors_may_be_transposed_views_of_4_bit_codes(weight):
    a, a_scale = torch_npu.npu_dynamic_mx_quant(torch.randn(K, 6), axis=0, **MXFP4)
    w, scale = torch_npu.npu_dynamic_mx_quant(weight, **MXFP4)
    y = torch_npu.npu_quant_matmul(
        a.t(),
        w.t(),
        scale.transpose(0, 1),
        pertoken_scale=a_scale.transpose(0, 1),
        output_dtype=torch.float32,
        x1_dtype=296,
        x2_dtype=296,
        **MX_SCALES,
    )
    assert_is_product(y, mx_values(a, a_scale, 296, axis=0).t(), mx_values(w, scale, 296).t())


def test_fp8_in_blocks(x):
    a, a_scale = torch_npu.npu_dynamic_block_quant(x, dst_type=292)
    w, scale = torch_npu.npu_dynamic_block_quant(
        torch.randn(200, K), dst_type=292, row_block_size=128
    )
    y = torch_npu.npu_quant_matmul(
        a,
        w.t(),
        scale.t(),
        pertoken_scale=a_scale,
        group_sizes=[1, 128, 128],
        output_dtype=torch.float32,
    )
    a_values = a.double() * a_scale.repeat_interleave(128, 1)[:, :K]
    w_values = w.double() * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :K]
    assert_is_product(y, a_values, w_values.t())


def test_fp4_weights_in_groups_with_a_scale_for_each_output(x, weight):
    a, scale = x.to(torch.float8_e4m3fn), torch.rand(N, K // 32).bfloat16()
    w = torch_npu.npu_dtype_cast(weight, torch_npu.float4_e2m1fn_x2)
    factors = torch.randint(1, 99, (1, N)) / 64
    y = torch_npu.npu_quant_matmul(
        a,
        w.t(),
        scale.t(),
        x2_dtype=296,
        group_sizes=[0, 0, 32],
        y_scale=torch_npu.npu_trans_quant_param(factors),
        output_dtype=torch.bfloat16,
    )
    values = torch_npu.npu_dtype_cast(w, torch.float64, 296) * scale.repeat_interleave(32, 1)
    assert_is_product(y, a, values.t() * factors)


def test_batches_broadcast():
    a, b = codes(3, 1, 4, 16), codes(2, 16, 8)
    y = torch_npu.npu_quant_matmul(a, b, torch.ones(1), output_dtype=torch.int32)
    assert torch.equal(y, a.int() @ b.int())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y_scale": torch.ones(8)}, "y_scale takes the words"),
        ({"group_sizes": [1, 32]}, r"group_sizes is \[1, 32\]"),
        ({"offset": torch.ones(1), "output_dtype": torch.float16}, "offset is the zero point"),
        ({"scale_dtype": torch_npu.float8_e8m0fnu}, "scale_dtype is float8_e8m0fnu"),
    ],
)
def test_what_would_be_ignored_is_refused(options, words):
    with pytest.raises(RequestError, match=words):
        torch_npu.npu_quant_matmul(codes(2, 8), codes(8, 8), torch.ones(8), **options)


@pytest.mark.parametrize("place", ["in process"], indirect=True)
def test_both_layers_compile_for_any_number_of_tokens(weight):
    w8, scale8 = torch_npu.npu_dynamic_quant(weight)
    w4, scale4 = torch_npu.npu_dynamic_mx_quant(weight, **MXFP4)

    def layers(x):
        return w8a8_dynamic(x, w8.t(), scale8, None) + mxfp4(
            x, w4.t(), scale4.transpose(0, 1), None
        )

    torch.compiler.reset()
    compiled = torch.compile(layers, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in 3, N, 40:
        x = torch.randn(tokens, K)
        assert torch.equal(compiled(x), layers(x))
