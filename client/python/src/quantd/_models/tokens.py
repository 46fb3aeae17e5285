"""Which tokens calibration learns from, and how much each of them counts."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Random tokens wake channels that the text never does, which helps on every other kind of text.
NOISE = 1 / 8
# A few tokens, such as the first, are so large that they would outweigh all the others.
LOUDEST = 10.0
_SHARE_RANGE = 10.0
_BATCH_TOKENS = 1024
_HELD_OUT_SHARE = 32
_BACKWARD_SHARE, _FEWEST_BACKWARD_BATCHES = 4, 8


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


def for_backward(batches: Sequence[Tensor]) -> Sequence[Tensor]:
    """The first few. With all of them, it would take longer than the rest, and gain very little."""
    learned = batches[:-1]
    return learned[: max(len(learned) // _BACKWARD_SHARE, _FEWEST_BACKWARD_BATCHES)]


def sizes_of(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, dtype=torch.float32)


def weights_of(x: Tensor, shares: Tensor | None = None) -> Tensor:
    """A column of factors. A token counts more for an expert that gets a larger share of it."""
    sizes = sizes_of(x)
    limit = LOUDEST * sizes.median()
    factors = torch.where(sizes > limit, limit / sizes, 1) if limit > 0 else torch.ones_like(sizes)
    if shares is not None and (median := shares.median()) > 0:
        factors *= (shares / median).clamp(1 / _SHARE_RANGE, _SHARE_RANGE).sqrt()
    return factors[:, None].to(x.dtype)
