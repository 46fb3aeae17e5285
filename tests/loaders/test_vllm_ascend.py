"""Checkpoints in the ModelSlim layout go through vllm-ascend's own loader."""

import npu_stand_in  # noqa: F401

# isort: split
import subprocess

import pytest
import schemes
from loading import configured, load_weights, prepare_weights
from weights import check_weights, layers_with_experts_in

MIXTURES = ["qwen2_moe", "qwen3_moe", "mixtral", "deepseek_v3", "llama4_text", "qwen3_vl_moe"]


@pytest.fixture
def check_loads(generate, quantize, tmp_path):
    """Quantizes a model and loads it. Gives the names of the quantized parameters."""

    def ascend_configured(folder):
        # vllm-ascend otherwise keeps the first model's settings, and logs to the home folder.
        settings = {"refresh": True, "ascend_log_path": str(tmp_path)}
        return configured(folder, additional_config=settings)

    def check_loads(model_type, scheme, *flags, **changes):
        source = generate(model_type, **changes)
        with ascend_configured(source) as config:
            float_model = load_weights(config)
        with ascend_configured(quantize(source, scheme, *flags)) as config:
            model = load_weights(config)
            quantized = check_weights(model, float_model)
            prepare_weights(model, config)
        return quantized

    return check_loads


@pytest.mark.parametrize("scheme", schemes.VLLM_ASCEND)
@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_dense_model_loads(check_loads, model_type, scheme):
    # Each of the two layers has q/k/v, o, gate/up and down.
    assert len(check_loads(model_type, scheme)) == 8


@pytest.mark.parametrize("scheme", schemes.VLLM_ASCEND)
@pytest.mark.parametrize("model_type", MIXTURES)
def test_mixture_loads(check_loads, model_type, scheme):
    assert layers_with_experts_in(check_loads(model_type, scheme)) == {0, 1}


@pytest.mark.parametrize("model_type", sorted(set(MIXTURES) - {"llama4_text"}))
def test_experts_of_4_bits_load(check_loads, model_type):
    assert layers_with_experts_in(check_loads(model_type, "W4A8_DYNAMIC")) == {0, 1}


def test_llama4_is_refused_4_bits(check_loads, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        check_loads("llama4_text", "W4A8_DYNAMIC")
    assert "load no scale_bias" in capfd.readouterr().err


@pytest.mark.parametrize("model_type", MIXTURES)
def test_ignored_experts_load(check_loads, model_type):
    quantized = check_loads(model_type, "W8A8_DYNAMIC", "--ignore", r"re:.*layers\.0\.\w+\.experts")
    assert layers_with_experts_in(quantized) == {1}


@pytest.mark.parametrize("scheme", schemes.VLLM_ASCEND)
def test_odd_number_of_mx_blocks_loads(check_loads, scheme):
    sizes = {"moe_intermediate_size": 96, "shared_expert_intermediate_size": 96}
    assert check_loads("qwen2_moe", scheme, **sizes)


@pytest.mark.parametrize("model_type", ["gpt_oss", "granitemoe"])
def test_experts_that_load_only_as_floats_are_refused(check_loads, model_type, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        check_loads(model_type, "W8A8_DYNAMIC")
    assert "only as float stacks" in capfd.readouterr().err
