"""Builds a tiny model of any architecture in transformers, by shrinking its default config."""

import dataclasses
import inspect
import re
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

# A class belongs to the first group that lists it.
GROUPS = {
    "decoders": [auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES],
    "encoders": [auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES],
    "encoder-decoders": [
        auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    ],
    "multimodal": [auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES],
    # Embedding, vision and audio models. The last list adds only types that no other has.
    "others": [
        auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_MAPPING_NAMES,
    ],
}

WIDTH = 256
VOCABULARY = 512
LAYERS = 2
MOST_LAYERS = 5
LARGEST_IMAGE = 256
MOST_PARAMETERS = 50_000_000

LAYER_COUNT = re.compile(
    r"(num|n)_(\w+_)?(layers?|blocks)|(\w+_)?(depth|num_layers|num_hidden_layers)"
    r"|(en|de)coder_layers|layers"
)
# For a key of a config, the first pattern that matches it gives the size that it shrinks to.
SIZES = {
    r".*vocab(_size)?(_per_layer_input|_base)?|.*vocabulary_size": VOCABULARY,
    # Every expert is chosen, since a token that changes experts would hide all other errors.
    r"(moe_)?(num|n)_(\w+_)?experts(_per_tok(en)?)?(?<!shared_experts)|moe_(top_?)?k|top_k_experts"
    r"|(expert|router)_top_?k|top_k": 4,
    r"n_group|topk_group|num_expert_group|(mamba_)?n_groups|first_k_dense_replace": 1,
    r"num_dense_layers|moe_layer_start_index|o_groups": 1,
    r"mamba_(n|num)_heads": 8,
    r"(.*_)?(n_?head|heads)(_kv)?|num_query_groups": 2,
    r"image_size": LARGEST_IMAGE,
    r".*chunk_size|.*(d_state|state_size)": 16,
    r".*(lora_rank|head_dim|head_size|d_kv)": WIDTH,
    r".*(hidden|embed|embedding|embeddings|model|intermediate|ffn?|mlp|inner|projection|proj|emb"
    r"|feedforward|feed_forward|output|pooler|pooled|input)_(size|dim)(_mlp)?": WIDTH,
    r"(.*_)?(d_model|d_ff|d_embed|d_inner|n_embd|n_inner|dff|dim|width|d_ssm)": WIDTH,
}

# Some default configs leave these out, and then do not build.
UNSET = {"head_dim": WIDTH // 2, "num_key_value_heads": 2, "num_experts_per_tok": 4}

# What the rules above cannot guess, by the type of a config or of one within it.
HYBRID = ["mamba", "attention"]
INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": WIDTH}
SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "dory": {
        "num_hidden_layers": 3,
        "n_input_layers": 1,
        "n_output_layers": 1,
        "n_recurrent_layers": 1,
        "layer_types": None,
    },
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1, "mask_token_id": 2},
    "gemma3n_text": {
        "num_hidden_layers": 2,
        "intermediate_size": WIDTH,
        "num_kv_shared_layers": 0,
        "layer_types": ["sliding_attention", "full_attention"],
        "activation_sparsity_pattern": [0.0, 0.0],
    },
    "glm4v_text": {"num_attention_heads": 4},
    "glm_ocr_text": {"num_attention_heads": 4},
    "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": HYBRID},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "mamba2": {"hidden_size": WIDTH, "num_heads": 8},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "molmo2_adapter": {"vision_feature_layer": [1, 0]},
    "qwen4_exp_text": INDEXER | {"indexer_budget": 16, "indexer_compress_ratio": 4},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 6,
        "attn_layer_period": 2,
        "attn_layer_offset": 0,
        "layers_block_type": None,
        "attention_hidden_size": None,
        "attention_head_dim": None,
    },
    "zamba2": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    group: str
    model_type: str
    class_name: str


def architectures() -> list[Architecture]:
    found: dict[tuple[str, str], Architecture] = {}
    for group, mappings in GROUPS.items():
        for mapping in mappings:
            for model_type, names in mapping.items():
                name = names if isinstance(names, str) else names[0]
                is_repeated = any(model_type == other for other, _ in found)
                if mapping is auto.MODEL_MAPPING_NAMES and is_repeated:
                    continue
                found.setdefault((model_type, name), Architecture(group, model_type, name))
    return list(found.values())


def with_few_layers(values: dict[str, Any]) -> dict[str, Any]:
    """Keeps a layer of each kind, where lists in the config tell the kinds apart."""
    changes = {}
    for key, count in values.items():
        if type(count) is not int or count <= LAYERS or not LAYER_COUNT.fullmatch(key):
            continue
        lists = {k: v for k, v in values.items() if isinstance(v, list | tuple) and len(v) == count}
        kinds = [repr([each[layer] for each in lists.values()]) for layer in range(count)]
        kept = sorted({*range(LAYERS), *map(kinds.index, kinds)})[:MOST_LAYERS]
        changes[key] = len(kept)
        changes |= {name: [each[layer] for layer in kept] for name, each in lists.items()}
    return changes


def shrunk(config: Any) -> Any:
    values = {key: value for key, value in vars(config).items() if not key.startswith("_")}
    changes = with_few_layers(values)
    for key, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[key] = shrunk(value).to_dict()
        elif re.search(r"token_(id|index)$", key):
            ids = value if isinstance(value, list) else [value]
            if any(isinstance(each, int) and each >= VOCABULARY for each in ids):
                changes[key] = VOCABULARY - 1 - len(changes)
        elif value is None and key in UNSET:
            changes[key] = UNSET[key]
        elif type(value) is int:
            sizes = (size for pattern, size in SIZES.items() if re.fullmatch(pattern, key))
            if value > (size := next(sizes, value)):
                changes[key] = size
    # Keys that a config derives from others are left for it to derive again.
    parameters = inspect.signature(type(config)).parameters
    aliases = {
        name: alias for alias, name in config.attribute_map.items() if name not in parameters
    }
    changes = {aliases.get(key, key): value for key, value in changes.items()}
    changes = {key: value for key, value in changes.items() if key in parameters}
    return type(config)(**changes | SETTINGS.get(config.model_type, {}))


def build(architecture: Architecture, dtype: Any) -> Any:
    """A model with seeded weights."""
    model_class = getattr(transformers, architecture.class_name)
    config_class = transformers.CONFIG_MAPPING[architecture.model_type]
    config = shrunk(config_class(**SETTINGS.get(architecture.model_type, {})))
    if not isinstance(config, model_class.config_class):  # The class is a part of that type.
        parts = (getattr(config, name) for name in config.sub_configs)
        config = next(
            (each for each in parts if isinstance(each, model_class.config_class)), config
        )
    if architecture.group == "decoders" and hasattr(config, "is_decoder"):
        config.is_decoder = True
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = 0
    with torch.device("meta"):
        count = sum(each.numel() for each in model_class(config).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(0)
    model = model_class(config)
    for weight in model.parameters():
        # Some start as zeros or are never set, and either would hide what becomes of them.
        if weight.dim() >= 2 and weight.is_floating_point() and not 1e-6 < weight.std() < 10:
            weight.normal_(0, 0.02)
    return model.to(dtype).eval()


def inputs_for(model: Any) -> dict[str, Any]:
    """Arguments for the forward pass: text if the model takes any, and else an image or a sound."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Any:
        return torch.randn(shape, generator=generator).to(model.dtype)

    config = model.config
    parameters = inspect.signature(model.forward).parameters
    tokens = torch.arange(5, 21)[None]
    inputs = {}
    main = model.main_input_name
    if main == "input_ids" or ("input_ids" in parameters and not config.is_encoder_decoder):
        inputs["input_ids"] = tokens
    image = parameters.get("pixel_values")
    if image and (image.default is image.empty or not (inputs and model.can_generate())):
        vision = getattr(config, "vision_config", None) or config
        size = getattr(vision, "image_size", None) or 64
        sides = size if isinstance(size, list | tuple) else (size, size)
        if max(sides) > LARGEST_IMAGE:
            raise ValueError(f"it wants images of {sides}, which take too long")
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        inputs["pixel_values"] = noise(1, *frames, getattr(vision, "num_channels", 3), *sides)
    if not inputs and main == "input_values":
        inputs[main] = noise(1, 4000)
    if not inputs and main == "input_features":
        frames = getattr(config, "max_source_positions", 32) * 2
        if hasattr(config, "input_feat_per_channel"):
            inputs[main] = noise(1, 64, config.input_feat_per_channel)
        else:
            inputs[main] = noise(1, getattr(config, "num_mel_bins", 80), frames)
    if config.is_encoder_decoder and "decoder_input_ids" in parameters:
        inputs["decoder_input_ids"] = tokens
    return inputs
