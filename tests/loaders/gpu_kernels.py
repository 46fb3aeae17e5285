"""PyTorch forms of the CUDA kernels that a forward pass needs besides its matrix products.

None of them sees a weight or its scale. The products are vLLM's own: its Triton kernels, which
Triton's interpreter runs on the CPU, and its PyTorch ones.
"""

import torch
from torch.nn import functional
from vllm.model_executor.custom_op import CustomOp
from vllm.model_executor.layers.attention import Attention


def attend(layer, *query_key_value):
    heads = (x.reshape(len(x), -1, layer.head_size).transpose(0, 1) for x in query_key_value)
    output = functional.scaled_dot_product_attention(
        *heads, is_causal=True, scale=layer.impl.scale, enable_gqa=True
    )
    return output.transpose(0, 1).flatten(1)


def quantize_tokens_to_int8(codes, tokens, scales, zero_points):
    scales.copy_(tokens.abs().amax(-1, keepdim=True).float() / 127)
    codes.copy_((tokens / scales).round())


def quantize_groups_to_fp8(codes, tokens, scales, *_):
    groups = tokens.float().unflatten(-1, (scales.shape[-1], -1))
    scales.copy_(groups.abs().amax(-1) / 448)
    codes.copy_((groups / scales[..., None]).flatten(-2))


# vLLM has a PyTorch form of its own for norms, rotations and activations.
CustomOp.forward = lambda layer, *inputs, **options: layer.forward_native(*inputs, **options)
Attention.forward = attend
torch.ops._C.dynamic_scaled_int8_quant = quantize_tokens_to_int8
torch.ops._C.per_token_group_fp8_quant = quantize_groups_to_fp8
