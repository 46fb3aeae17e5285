"""quantctl quantizes exactly the layers that transformers will then expect to be quantized.

Each architecture is built without memory, and saved with its real names and tiny tensors. With
QUANTD_ALL_ARCHITECTURES=1 this runs on every text generator that transformers has.
"""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from compressed_tensors.utils import match_named_modules
from safetensors.numpy import save_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)
from transformers.models.auto import modeling_auto

CLASSES = {
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
del CLASSES["shieldgemma2"]  # A classifier, which is listed with Gemma 3's class.
COMMON = ["deepseek_v3", "falcon", "gemma3", "gpt_bigcode", "gpt_neox", "mixtral", "opt", "phi3"]
COMMON += ["phimoe", "qwen2_5_vl", "qwen3_next"]


def with_few_experts(config):
    for name in ("num_experts", "n_routed_experts", "num_local_experts"):
        if isinstance(vars(config).get(name), int):
            setattr(config, name, min(getattr(config, name), 8))
    for name in config.sub_configs:
        if part := getattr(config, name, None):
            with_few_experts(part)
    return config


@pytest.mark.parametrize(
    "model_type", CLASSES if os.environ.get("QUANTD_ALL_ARCHITECTURES") else COMMON
)
def test_loader_expects_what_is_quantized(quantctl, tmp_path, model_type):
    try:
        with torch.device("meta"):
            config = with_few_experts(transformers.AutoConfig.for_model(model_type))
            model = getattr(transformers, CLASSES[model_type])(config)
    except Exception as error:
        if model_type in COMMON:
            raise
        pytest.skip(f"its default config does not build: {type(error).__name__}")
    state = {k: v for k, v in model.state_dict().items() if k not in model.all_tied_weights_keys}
    tensors = {
        name: np.zeros([min(-(-size // 512), 8) for size in tensor.shape], np.float16)
        for name, tensor in revert_weight_conversion(model, state).items()
    }
    source = tmp_path / "model"
    source.mkdir()
    save_file(tensors, source / "model.safetensors")
    (source / "config.json").write_text(config.to_json_string())

    command = [quantctl, "checkpoint", source, tmp_path / "out", "--scheme", "W8A8", "--json"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode == 2 and model_type not in COMMON:
        pytest.skip("refused")
    assert run.returncode == 0, run.stderr

    conversions = get_model_conversion_mapping(model)
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    quantized = set()
    for step in json.loads(run.stdout)["tensors"]:
        name = step["source"]["name"]
        if step["action"] != "quantize":
            continue
        loaded, converted = rename_source_key(
            name, renamings, converters, model.base_model_prefix, state
        )
        if converted is None:
            quantized.add(loaded.removesuffix(".weight"))
        else:  # Only experts are decoded before they are rearranged.
            assert ".experts." in name

    written = json.loads((tmp_path / "out" / "config.json").read_text())["quantization_config"]
    expected = match_named_modules(model, ["Linear"], written["ignore"])
    assert quantized == {name for name, _ in expected}
