"""Compares the parameters of a quantized model with those of its source, as one loader holds both.

The loader has then renamed, fused and stacked both alike, so no family needs rules of its own.
"""

import re

import torch

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float().nan_to_num()
TILE_ROWS = 128


def integers(bits):
    return torch.arange(2.0**bits) - 2 ** (bits - 1)


def unpack(words, bits, dim):
    """Cuts each word into fields along a negative `dim`, the lowest field first."""
    fields = [words >> shift for shift in range(0, 8 * words.itemsize, bits)]
    return torch.stack(fields, dim).flatten(dim - 1, dim).long() & (2**bits - 1)


def codes_of(layer, shape):
    """Returns the value of each code, and all values that the format has."""
    words = layer.get("weight_packed", layer.get("weight"))
    bits = 8 * words.nbytes // shape.numel()
    match words.dtype, bits:
        case torch.float8_e4m3fn, 8:
            return words.float(), FP8
        case torch.uint8, 4:
            return FP4[unpack(words, 4, -1)], FP4
        case torch.int8, 8:
            return words.float(), integers(8)
        case torch.int8, 4:  # Two's complement, packed down the columns.
            return integers(4)[unpack(words, 4, -2) ^ 8], integers(4)
        case torch.int32, _:
            return integers(bits)[unpack(words, bits, -1)], integers(bits)
    raise AssertionError(f"{words.dtype} {words.shape} holds no known codes for {shape}")


def spread(blocks, shape):
    """Gives each weight the value of its block."""
    rows, columns = shape[-2:]
    if blocks.shape[-2] != rows:
        blocks = blocks.repeat_interleave(TILE_ROWS, -2)[..., :rows, :]
    return blocks.repeat_interleave(columns // blocks.shape[-1], -1)


def scales_of(layer, shape):
    scales = layer["weight_scale"]
    scales = (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float()
    if (divisors := layer.get("weight_global_scale")) is not None:
        # vLLM keeps one for all members of a fused layer.
        scales = scales / divisors.reshape(*shape[:-2], 1, -1)[..., :1]
    return spread(scales, shape)


def zero_points_of(layer, shape):
    if (words := layer.get("weight_zero_point")) is not None:
        return spread(integers(4)[unpack(words, 4, -2)], shape)
    return spread(layer["weight_offset"].float(), shape) if "weight_offset" in layer else 0


def distance_to_nearest(values, grid):
    grid = grid.unique()
    return (values - grid[torch.bucketize(values, (grid[1:] + grid[:-1]) / 2)]).abs()


def is_rounding_of(layer, weight):
    """Whether every code is the nearest to its weight, under the scale that the loader gives it."""
    codes, grid = codes_of(layer, weight.shape)
    zero_points = zero_points_of(layer, weight.shape)
    exact = weight / scales_of(layer, weight.shape) + zero_points
    errors = (codes - exact).abs()
    float32_noise = 1e-6 * (exact.abs() + 1)
    is_nearest = errors <= distance_to_nearest(exact, grid) + float32_noise
    # Zeros are the nearest codes too, under a scale that is far too large.
    return bool(is_nearest.all() and errors.norm() < 0.25 * (exact - zero_points).norm())


def check_weights(model, float_model):
    """Checks every parameter, and returns the names of the quantized ones."""
    # vLLM never reads a weight_shape, and for GPT-OSS's experts it cannot load one.
    held = {k: v.data for k, v in model.named_parameters() if not k.endswith("weight_shape")}
    # Memory starts as NaN, so this finds a parameter that the checkpoint did not fill.
    wrong = [name for name, value in held.items() if value.isnan().any()]
    # NVFP4 experts get these even where activations stay in float, and nothing reads them.
    wrong = [name for name in wrong if not name.endswith("_input_global_scale")]
    quantized = set()
    for name, expected in float_model.named_parameters():
        if f"{name}_scale" in held:
            stem = name.removesuffix("weight")
            layer = {key.removeprefix(stem): held[key] for key in held if key.startswith(name)}
            is_right = is_rounding_of(layer, expected.data.float())
            quantized.add(name)
        else:
            is_right = torch.equal(held[name].float(), expected.data.float())
        if not is_right:
            wrong.append(name)
    assert not wrong
    return quantized


def layers_with_experts_in(names):
    return {int(re.search(r"layers\.(\d+)", name)[1]) for name in names if "w13_weight" in name}
