"""Small generated models go through `quantctl checkpoint`, and load in stock transformers."""

import json
import subprocess

import pytest
import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme
from safetensors.torch import load_file

# The largest error of the logits, as a share of their norm. Weights that load wrongly give about 1.
SCHEMES = {
    "FP8_DYNAMIC": 0.15,
    "FP8_BLOCK": 0.15,
    "MXFP8": 0.15,
    "W8A8": 0.05,
    "W8A16": 0.05,
    "W4A16": 0.35,
    "W4A16_ASYM": 0.35,
    "W4AFP8": 0.35,
    "NVFP4A16": 0.35,
    "MXFP4A16": 0.35,
    "MXFP4": 0.5,
}
SIZES = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {**SIZES, "num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 128}
TOKENS = torch.arange(3, 35)[None]


def generate(model_type, dtype=torch.bfloat16, auto=transformers.AutoModelForCausalLM, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return auto.from_config(config, dtype=dtype).eval()


@pytest.fixture
def quantize(quantctl, tmp_path):
    """Saves a model to `source`, and quantizes that into `quantized`."""

    def quantize(model, scheme, *flags, **save_options):
        model.save_pretrained(tmp_path / "source", **save_options)
        command = [quantctl, "checkpoint", tmp_path / "source", tmp_path / "quantized"]
        subprocess.run([*command, "--scheme", scheme, *flags], check=True)
        return tmp_path / "quantized"

    return quantize


@torch.no_grad()
def check_loads(model, folder, scheme):
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    expected = model(TOKENS).logits.float()
    error = (loaded(TOKENS).logits.float() - expected).norm() / expected.norm()
    assert 0 < error < SCHEMES[scheme]
    return loaded


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("dtype", "tied", "shard_size"),
    [(torch.bfloat16, True, "1GB"), (torch.float16, False, "300KB"), (torch.float32, False, "1GB")],
)
def test_llama_loads(quantize, scheme, dtype, tied, shard_size):
    model = generate("llama", dtype, tie_word_embeddings=tied, attention_bias=True, **SIZES)
    model.model.layers[0].mlp.down_proj.weight.data[:128] = 0
    check_loads(model, quantize(model, scheme, max_shard_size=shard_size), scheme)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_config_is_that_of_the_preset(quantize, scheme):
    folder = quantize(generate("llama", **SIZES), scheme)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    preset = preset_name_to_scheme(scheme, ["Linear"])
    ours = type(preset)(**config["config_groups"]["group_0"])
    assert ours.model_dump(exclude={"format"}) == preset.model_dump(exclude={"format"})


def test_ignored_layer_takes_its_fused_partners_along(quantize, quantd):
    model = generate("llama", **SIZES)
    folder = quantize(model, "W4A16", "--ignore", "layers.1.self_attn.k_proj", "--server", quantd)
    attention = check_loads(model, folder, "W4A16").model.layers[1].self_attn
    assert torch.equal(attention.v_proj.weight, model.model.layers[1].self_attn.v_proj.weight)


@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "W4A16", "W8A16", "W4AFP8", "MXFP4A16", "MXFP4"])
@pytest.mark.parametrize("stacked", [False, True])
def test_mixture_of_experts_loads(quantize, scheme, stacked):
    model = generate("qwen2_moe", shared_expert_intermediate_size=128, **EXPERTS)
    loaded = check_loads(model, quantize(model, scheme, save_original_format=not stacked), scheme)
    for name, weight in model.model.layers[1].mlp.experts.named_parameters():
        error = loaded.model.layers[1].mlp.experts.get_parameter(name) - weight
        assert 0 < error.norm() / weight.norm() < 0.15


@pytest.mark.parametrize("scheme", ["MXFP8", "W4A16_ASYM", "NVFP4A16"])
def test_experts_that_transformers_would_misread_are_refused(quantize, scheme, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        quantize(generate("qwen2_moe", shared_expert_intermediate_size=128, **EXPERTS), scheme)
    assert "only --for vllm" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("model_type", "settings", "flags"),
    [
        ("llama", {"hidden_size": 192}, []),
        ("llama", {}, ["--set=layers.1.self_attn.v_proj=FP8_DYNAMIC", "--set=down_proj=W8A16"]),
        ("llama", {}, ["--set=self_attn=NVFP4A16", "--set=0.mlp=W4A16_ASYM", "--group-size=32"]),
        ("qwen2_moe", {**EXPERTS, "shared_expert_intermediate_size": 96}, []),
        (
            "qwen2_moe",
            {**EXPERTS, "shared_expert_intermediate_size": 2048},
            ["--set=experts=W8A16"],
        ),
        ("qwen3_moe", {**EXPERTS, "moe_intermediate_size": 192}, ["--set=self_attn=FP8_DYNAMIC"]),
    ],
)
def test_mixed_schemes_and_group_sizes_load(quantize, model_type, settings, flags):
    model = generate(model_type, **SIZES | settings)
    folder = quantize(model, "W4A16", *flags)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    assert len(config["config_groups"]) > 1
    loaded = dict(check_loads(model, folder, "W4A16").named_parameters())
    for name, weight in model.named_parameters():
        if "proj" in name and weight.dim() > 1:
            assert 0 < (loaded[name] - weight).norm() / weight.norm() < 0.15, name


@pytest.mark.parametrize("scheme", ["FP8_BLOCK", "W8A8"])
def test_experts_that_transformers_cannot_decode_are_written_only_for_vllm(quantize, scheme, capfd):
    model = generate("qwen2_moe", shared_expert_intermediate_size=128, **EXPERTS)
    with pytest.raises(subprocess.CalledProcessError):
        quantize(model, scheme)
    assert "only --for vllm" in capfd.readouterr().err
    folder = quantize(model, scheme, "--for", "vllm")
    with pytest.raises(RuntimeError, match="conversion of the weights"):
        type(model).from_pretrained(folder)


@pytest.mark.parametrize(("scheme", "stacked"), [("FP8_DYNAMIC", False), ("W4A16", True)])
def test_one_layers_experts_stay_in_float(quantize, scheme, stacked):
    model = generate("qwen3_moe", **EXPERTS)
    flags = ["--ignore", "layers.0.mlp.experts"]
    folder = quantize(model, scheme, *flags, save_original_format=not stacked)
    layers = check_loads(model, folder, scheme).model.layers
    pairs = zip(layers, model.model.layers, strict=True)
    same = [torch.equal(a.mlp.experts.down_proj, b.mlp.experts.down_proj) for a, b in pairs]
    assert same == [True, False]


@pytest.mark.parametrize("flags", [[], ["--ignore", "layers.0.feed_forward.experts"]])
def test_transposed_experts_load(quantize, flags):
    model = generate(
        "llama4_text",
        num_local_experts=2,
        num_experts_per_tok=2,
        head_dim=64,
        intermediate_size_mlp=256,
        **SIZES,
    )
    loaded = check_loads(model, quantize(model, "W8A8", *flags), "W8A8")
    expected = model.model.layers[1].feed_forward.experts.gate_up_proj[1, :, 384:].T
    error = loaded.model.layers[1].feed_forward.experts[1].up_proj.weight - expected
    assert 0 < error.norm() / expected.norm() < 0.02


@pytest.mark.parametrize("scheme", SCHEMES)
def test_bf16_gives_the_weights_that_transformers_decodes(quantize, quantctl, scheme, tmp_path):
    model = generate("llama", **SIZES)
    folder = quantize(model, scheme)
    expected = check_loads(model, folder, scheme).state_dict()
    command = [quantctl, "checkpoint", folder, tmp_path / "floats", "--scheme", "BF16"]
    subprocess.run(command, check=True)
    for name, weight in check_loads(model, tmp_path / "floats", scheme).state_dict().items():
        assert torch.equal(weight, expected[name]), name


def test_vision_tower_stays_under_the_name_that_transformers_gives_it(quantize):
    vision = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1}
    model = generate(
        "llava",
        auto=transformers.AutoModelForImageTextToText,
        text_config=SIZES,
        vision_config={**vision, "num_attention_heads": 2, "image_size": 32, "patch_size": 16},
    )
    loaded = check_loads(model, quantize(model, "W8A8"), "W8A8")
    expected = model.model.vision_tower.state_dict()
    torch.testing.assert_close(loaded.model.vision_tower.state_dict(), expected, rtol=0, atol=0)


def test_gpt2_is_written_only_for_transformers(quantize, capfd):
    model = generate("gpt2", n_embd=128, n_layer=1, n_head=2, vocab_size=64)
    with pytest.raises(subprocess.CalledProcessError):
        quantize(model, "W8A8")
    assert "'transformer.h.0.attn.c_attn': Conv1D" in capfd.readouterr().err
    check_loads(model, quantize(model, "W8A8", "--for", "transformers"), "W8A8")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_compare_agrees_with_the_loader(quantize, quantctl, scheme):
    # In float32 the loader's decoding is exact, and in bfloat16 it is for MX blocks. These two it
    # rounds to bfloat16.
    tolerance = 0.05 if scheme in ("W4AFP8", "NVFP4A16") else None
    model = generate("llama", torch.float32, **SIZES)
    folder = quantize(model, scheme)
    decoded = check_loads(model, folder, scheme).state_dict()
    command = [quantctl, "compare", folder.with_name("source"), folder, "--json"]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert not result["unmatched"]
    rows = {row["name"]: row for row in result["tensors"] if not row["equal"]}
    assert len(rows) == 14
    for name, row in rows.items():
        weight = model.state_dict()[name].double()
        error = decoded[name].double() - weight
        snr = 20 * (weight.norm() / error.norm()).log10().item()
        assert row["snr_db"] == pytest.approx(snr, abs=tolerance)
        assert row["largest_error"] == pytest.approx(error.abs().max().item(), rel=tolerance)


# ModelSlim. The expectations are what vllm-ascend's loader allocates and looks up.


def ascend_parameters(scheme, n, k):
    column = (torch.float32, (n, 1))
    exponents = (torch.uint8, (n, k // 32))
    return {
        "W8A8_DYNAMIC": {
            "weight": (torch.int8, (n, k)),
            "weight_scale": column,
            "weight_offset": column,
        },
        "W8A8_MXFP8": {"weight": (torch.float8_e4m3fn, (n, k)), "weight_scale": exponents},
        "W4A4_MXFP4": {"weight": (torch.uint8, (n, k // 2)), "weight_scale": exponents},
    }[scheme]


def check_ascend_values(scheme, weight, codes, scales):
    if scheme == "W8A8_DYNAMIC":
        assert torch.equal(scales, (weight.abs().amax(1, keepdim=True) / 127).bfloat16().float())
        assert torch.equal(codes.float(), (weight / scales).round().clamp(-128, 127))
        return
    amax = weight.abs().unflatten(1, (-1, 32)).amax(2).double()
    exponent = amax.log2().floor() - 8 if scheme == "W8A8_MXFP8" else (amax / 7).log2().floor() + 1
    assert torch.equal(scales.double(), exponent + 127)
    scaled = weight / exponent.exp2().float().repeat_interleave(32, 1)
    if scheme == "W8A8_MXFP8":
        assert torch.equal(codes.float(), scaled.clamp(-448, 448).to(codes.dtype).float())
        return
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([magnitudes, -magnitudes])
    decoded = values[torch.stack([codes & 15, codes >> 4], 2).flatten(1).long()]
    assert torch.equal((decoded - scaled).abs(), (scaled[..., None] - values).abs().amin(2))


@pytest.mark.parametrize("scheme", ["W8A8_DYNAMIC", "W8A8_MXFP8", "W4A4_MXFP4"])
@pytest.mark.parametrize("shard_size", ["1GB", "300KB"])
def test_modelslim_layout(quantize, scheme, shard_size):
    # 96 columns make an odd number of MX blocks, which vllm-ascend cannot take in MXFP4.
    unfit = "shared_expert.down_proj" if scheme == "W4A4_MXFP4" else ()
    settings = {"shared_expert_intermediate_size": 96, "tie_word_embeddings": True, **EXPERTS}
    folder = quantize(generate("qwen2_moe", **settings), scheme, max_shard_size=shard_size)
    source = {}
    for file in folder.with_name("source").glob("*.safetensors"):
        source |= load_file(file)
    shards = {
        file.name: load_file(file) for file in folder.glob("quant_model_weights*.safetensors")
    }
    stored = {name: tensor for shard in shards.values() for name, tensor in shard.items()}

    specs, labels = {}, {"lm_head.weight": "FLOAT"}
    labels |= {f"model.layers.{layer}.mlp.experts.weight": scheme for layer in range(2)}
    for name, tensor in source.items():
        module, leaf = name.rsplit(".", 1)
        if module.endswith("_proj") and not module.endswith(unfit) and leaf == "weight":
            for parameter, spec in ascend_parameters(scheme, *tensor.shape).items():
                specs[f"{module}.{parameter}"], labels[f"{module}.{parameter}"] = spec, scheme
            check_ascend_values(scheme, tensor.float(), stored[name], stored[f"{name}_scale"])
        else:
            specs[name] = (torch.float32 if leaf == "bias" else tensor.dtype, tensor.shape)
            labels[name] = "FLOAT"
            assert torch.equal(stored[name].float(), tensor.float())
    assert {name: (tensor.dtype, tensor.shape) for name, tensor in stored.items()} == specs
    assert not any(tensor.any() for name, tensor in stored.items() if name.endswith("_offset"))

    def read(name):
        return json.loads((folder / name).read_text())

    assert read("quant_model_description.json") == labels | {
        "version": "1.0.0",
        "model_quant_type": scheme,
        "group_size": 0 if scheme == "W8A8_DYNAMIC" else 32,
        "metadata": {},
        "optional": {},
    }
    assert "quantization_config" not in read("config.json")
    if shard_size == "1GB":
        assert list(shards) == ["quant_model_weights.safetensors"]
    else:
        index = read("quant_model_weights.safetensors.index.json")
        assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
        assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in stored.values())
