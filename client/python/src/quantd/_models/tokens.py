"""Which tokens calibration learns from, and how much each of them counts."""

import torch
from torch import Tensor

# Random tokens wake channels that the text never does, which helps on every other kind of text.
NOISE = 1 / 8
# A few tokens, such as the first, are so large that they would outweigh all the others.
LOUDEST = 10.0
SALIENCY_POWER, SALIENCY_RANGE = 0.5, 10.0
_BATCH_TOKENS = 1024
_HELD_OUT_SHARE = 32


def batches_of(windows: Tensor, vocabulary: int) -> list[Tensor]:
    """The last batch is held out, to check each layer's result."""
    if len(windows) == 1:
        windows = windows.repeat(2, 1)
    generator = torch.Generator().manual_seed(0)
    is_noise = torch.rand(windows.shape, generator=generator, dtype=torch.float32) < NOISE
    is_noise[:, 0] = False
    noise = torch.randint(vocabulary, windows.shape, generator=generator)
    # Shuffled, so that the first batches, and the last, are a fair sample.
    windows = torch.where(is_noise, noise, windows)[
        torch.randperm(len(windows), generator=generator)
    ]
    size = max(1, _BATCH_TOKENS // windows.shape[1])
    held = min(size, max(1, len(windows) // _HELD_OUT_SHARE))
    return [*windows[:-held].split(size), windows[-held:]]


def sizes_of(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, dtype=torch.float32)


def taming(sizes: Tensor) -> Tensor:
    """A factor for each token, which is below 1 only for the loudest."""
    limit = LOUDEST * sizes.median()
    return torch.where(sizes > limit, limit / sizes, 1) if limit > 0 else torch.ones_like(sizes)


def weights_of(x: Tensor, saliency: Tensor | None) -> Tensor:
    """A column of factors. `saliency` is how strongly the model's output feels each token."""
    factors = taming(sizes_of(x))
    if saliency is not None and (median := saliency.median()) > 0:
        factors *= (saliency / median).clamp(1 / SALIENCY_RANGE, SALIENCY_RANGE) ** SALIENCY_POWER
    return factors[:, None].to(x.dtype)
