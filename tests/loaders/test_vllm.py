"""Checkpoints in the compressed-tensors layout go through vLLM's own loader."""

import gpu_stand_in  # noqa: F401

# isort: split
import gpu_kernels  # noqa: F401
import pytest
import schemes
import torch
import transformers
from loading import configured, load_weights, prepare_weights
from safetensors.torch import load_file, save_file
from vllm.forward_context import set_forward_context
from weights import check_weights, layers_with_experts_in

DENSE = ["llama", "qwen3"]
MIXTURES = ["qwen2_moe", "qwen3_moe", "mixtral", "deepseek_v3"]
STACKED = ["granitemoe", "gemma4_text", "llama4_text", "qwen3_vl_moe"]
RUN_ON_THE_CPU = {scheme: forward for scheme, forward in schemes.VLLM.items() if forward}


def load(folder):
    with configured(folder) as config:
        return load_weights(config)


@pytest.fixture
def check_loads(generate, quantize):
    """Quantizes a model and loads it. Gives the names of the quantized parameters."""

    def check_loads(model_type, scheme, *flags):
        source = generate(model_type)
        return check_weights(load(quantize(source, scheme, "--for", "vllm", *flags)), load(source))

    return check_loads


@pytest.mark.parametrize("scheme", schemes.VLLM)
@pytest.mark.parametrize("model_type", DENSE)
def test_dense_model_loads(check_loads, model_type, scheme):
    # Each of the two layers has q/k/v, o, gate/up and down.
    assert len(check_loads(model_type, scheme)) == 8


@pytest.mark.parametrize("scheme", schemes.VLLM)
@pytest.mark.parametrize("model_type", MIXTURES + STACKED)
def test_mixture_loads(check_loads, model_type, scheme):
    assert layers_with_experts_in(check_loads(model_type, scheme)) == {0, 1}


@pytest.mark.parametrize("scheme", schemes.VLLM)
def test_experts_with_biases_load(check_loads, scheme):
    assert layers_with_experts_in(check_loads("gpt_oss", scheme)) == {0, 1}


@pytest.mark.parametrize("member", ["self_attn.k_proj", "mlp.up_proj"])
@pytest.mark.parametrize("model_type", DENSE)
def test_ignored_member_of_a_fused_layer_loads(check_loads, model_type, member):
    assert len(check_loads(model_type, "W4A16", "--ignore", f"layers.1.{member}")) == 7


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("model_type", [*MIXTURES, *STACKED, "gpt_oss"])
def test_ignored_experts_load(check_loads, model_type, layer):
    pattern = rf"re:.*layers\.{layer}\.(\w+\.)?(experts|input_linear|output_linear)"
    quantized = check_loads(model_type, "W8A8", "--ignore", pattern)
    assert layers_with_experts_in(quantized) == {1 - layer}


def test_misplaced_scales_are_noticed(generate, quantize):
    source = generate("qwen3")
    file = quantize(source, "W8A8") / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    name = "model.layers.0.mlp.up_proj.weight_scale"
    save_file(tensors | {name: tensors[name].roll(1)}, file)
    with pytest.raises(AssertionError, match=r"layers\.0\.mlp\.gate_up_proj"):
        check_weights(load(file.parent), load(source))


# Every kernel for MXFP8 experts needs a GPU.
@pytest.mark.parametrize("scheme", sorted(RUN_ON_THE_CPU.keys() - {"MXFP8"}))
def test_experts_are_taken_by_a_kernel(generate, quantize, scheme):
    folder = quantize(generate("qwen3_moe"), scheme, "--for", "vllm")
    kernel = RUN_ON_THE_CPU[scheme].kernel
    kernels = {"linear_backend": kernel, "moe_backend": "triton"}
    with configured(folder, **kernels) as config:
        model = load_weights(config)
        prepare_weights(model, config)
    assert model.model.layers[0].mlp.experts.routed_experts.quant_method.moe_kernel


@pytest.mark.parametrize("scheme", RUN_ON_THE_CPU)
@torch.no_grad()
def test_forward_pass_is_close_to_the_float_model(generate, quantize, scheme):
    source, tokens = generate("llama"), torch.arange(3, 19)
    kernel, largest_error = RUN_ON_THE_CPU[scheme]
    # Triton's interpreter has no bfloat16.
    dtype = "float16" if kernel == "triton" else "bfloat16"
    norms = {"rms_norm": ["native"], "fused_add_rms_norm": ["native"]}
    settings = {"linear_backend": kernel, "dtype": dtype, "ir_op_priority": norms}
    with configured(quantize(source, scheme), **settings) as config:
        model = load_weights(config)
        prepare_weights(model, config)
        with set_forward_context(None, config):
            logits = model.compute_logits(model(tokens, torch.arange(len(tokens))))
    expected = transformers.AutoModelForCausalLM.from_pretrained(source)(tokens[None]).logits[0]
    assert 0 < (logits.float() - expected).norm() / expected.norm() < largest_error
