"""Generated language models that are small enough to calibrate in a second."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SIZES = {
    "vocab_size": 264,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": None,
}
MIXTURE = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 128}
CHANGES = {
    "gemma3_text": {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt_oss": MIXTURE | {"sliding_window": 8},
    "granitemoe": MIXTURE | {"residual_multiplier": 0.25},
    "mixtral": MIXTURE,
    "opt": {"ffn_dim": 256, "word_embed_proj_dim": 128},
    "qwen2_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
    },
}


def byte_tokenizer(adds_bos=False, template=None):
    """One token for each byte, and two special ones."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "<turn>"])
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", chat_template=template
    )


def build(model_type="llama", dtype=torch.bfloat16, **changes):
    """As in a trained model, a few channels are loud, and inputs vary in few directions."""
    torch.manual_seed(0)
    settings = SIZES | CHANGES.get(model_type, {}) | changes
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, values in model.named_parameters():
        if values.ndim > 1:
            values.normal_(std=0.6 / values.shape[-1] ** 0.5)
        elif name.endswith("bias"):
            values.normal_(std=0.1)
        else:
            values.log_normal_(std=0.5)
    embedding = model.get_input_embeddings().weight
    count, width = embedding.shape
    embedding.add_(torch.randn(count, 8) @ torch.randn(8, width) / width**0.5)
    return model.to(dtype).eval()


def save(model, folder):
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder
