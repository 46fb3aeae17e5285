"""Tiny generated models, saved as their families are published."""

import torch
import transformers
from safetensors.torch import load_file, save_file

DENSE = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MIXTURE = DENSE | {"num_experts_per_tok": 2}
EXPERTS = MIXTURE | {"num_experts": 3, "moe_intermediate_size": 256}
LOCAL_EXPERTS = MIXTURE | {"num_local_experts": 3, "intermediate_size": 256}

SETTINGS = {
    "llama": DENSE | {"attention_bias": True, "tie_word_embeddings": True},
    "qwen3": DENSE,
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 128},
    "qwen3_moe": EXPERTS,
    "mixtral": LOCAL_EXPERTS,
    "deepseek_v3": {
        **MIXTURE,
        "num_key_value_heads": 4,
        "q_lora_rank": 128,
        "first_k_dense_replace": 0,
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "topk_method": "noaux_tc",
        "moe_intermediate_size": 256,
    },
    "granitemoe": LOCAL_EXPERTS,
    "gpt_oss": LOCAL_EXPERTS,
    "llama4_text": LOCAL_EXPERTS | {"num_experts_per_tok": 1, "intermediate_size_mlp": 512},
    "gemma4_text": {
        **DENSE,
        "enable_moe_block": True,
        "num_experts": 3,
        "top_k_experts": 2,
        "moe_intermediate_size": 256,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 0,
    },
    "qwen3_vl_moe": {
        "text_config": {
            **EXPERTS,
            "norm_topk_prob": True,
            "rope_parameters": {"rope_theta": 1e4, "mrope_section": [8, 12, 12]},
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 128,
            "intermediate_size": 128,
            "num_heads": 2,
            "out_hidden_size": 256,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [],
        },
    },
}


def save_model(model_type, folder, **changes):
    torch.manual_seed(0)
    settings = SETTINGS[model_type] | changes
    config = transformers.AutoConfig.for_model(model_type, **settings)
    kind = "ImageTextToText" if "vision_config" in settings else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config, dtype=torch.bfloat16)
    # Norms and biases start as constants, which a loader could leave out unnoticed.
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if model_type == "qwen3_vl_moe":  # It is published with its stacks transposed.
        file = folder / "model.safetensors"
        stacks = {k: v.mT.contiguous() for k, v in model.state_dict().items() if ".experts." in k}
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        save_file(tensors | stacks, file, metadata={"format": "pt"})
