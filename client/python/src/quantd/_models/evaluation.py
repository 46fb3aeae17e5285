"""Measures how far quantized models' predictions are from the float model's."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from quantd._errors import invalid
from quantd._models import declared
from quantd._models.model import (
    Architecture,
    Call,
    Model,
    Part,
    Run,
    choose_device,
    hidden_of,
    refusing,
)
from quantd._models.progress import Listener, Progress
from quantd._models.stored import Folder
from quantd._models.texts import Text, evaluation_texts

# In bfloat16, the noise of the arithmetic would hide the error of an 8-bit model.
DTYPE = torch.float32
_TOKENS_AT_ONCE = 64
# Neighbouring tokens are alike, so uncertainty comes from the spread of whole stretches of text.
_FEWEST_STRETCHES = 8


@dataclass
class Variant:
    """A model to compare. `prepare` may change each block after it is loaded, and the rest."""

    model: Model
    prepare: Callable[[int | None, Part], None] = lambda index, part: None


def window_length(model: Model, wanted: int) -> int:
    config = model.network.config.get_text_config()
    return min(wanted, getattr(config, "max_position_embeddings", None) or wanted)


def check_tokens(model: Model, windows: Tensor) -> None:
    known = len(model.network.get_input_embeddings().weight)
    if int(windows.max()) >= known:
        raise invalid(
            f"the tokenizer of {str(model.folder.path)!r} gives the token {int(windows.max())}, "
            f"but the model has only {known}; put the model's own tokenizer there"
        )


def _compare(exact: Tensor, other: Tensor, following: Tensor) -> Tensor:
    """For each token: the KL divergence, whether the two agree, and each one's surprise."""
    rows = []
    for p, q, tokens in zip(
        *(x.split(_TOKENS_AT_ONCE) for x in (exact, other, following)), strict=True
    ):
        p, q = p.float().log_softmax(-1), q.float().log_softmax(-1)
        divergence = torch.where(p > -torch.inf, p.exp() * (p - q), 0).sum(-1)
        surprises = [-x.gather(-1, tokens[:, None])[:, 0] for x in (q, p)]
        rows.append(torch.stack([divergence, p.argmax(-1) == q.argmax(-1), *surprises], dim=1))
    return torch.cat(rows).cpu()


def _figures(windows: Sequence[Tensor]) -> dict[str, Any]:
    """Each figure, and beside it its standard error."""
    tokens = torch.cat(list(windows)).double()
    count = min(max(len(windows), _FEWEST_STRETCHES), len(tokens))
    stretches = torch.stack([stretch.mean(0) for stretch in tokens.tensor_split(count)])
    means, errors = (
        tokens.mean(0),
        stretches.std(0, correction=min(1, count - 1)) / math.sqrt(count),
    )
    means[0].clamp_(min=0)
    means[2:] = means[2:].exp()
    errors[2:] *= means[2:]
    figures: dict[str, Any] = {"tokens": len(tokens)}
    for i, name in enumerate(("kl", "top1", "perplexity", "float_perplexity")):
        figures |= {name: float(means[i]), f"{name}_error": float(errors[i])}
    return figures


def _relative_error(output: Any, exact: Any) -> float:
    output, exact = hidden_of(output), hidden_of(exact)
    return float(((output - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-30)).mean())


class _Contender:
    """A variant on its way through the windows, and what has been measured of it."""

    def __init__(self, variant: Variant, exact: Model, windows: Sequence[Tensor]) -> None:
        self._variant = variant
        variant.model.load_outside()
        variant.prepare(None, variant.model.outside)
        variant.model.share_outside(exact)
        self._runs = [Run(variant.model, window[None]) for window in windows]
        self.block_errors: list[dict[str, Any]] = []
        self.compared: list[Tensor] = []

    def run_block(self, index: int, exact_calls: Sequence[Call]) -> list[Any]:
        """Returns what the block makes of the float model's own inputs."""
        with self._variant.model.loaded(index) as block:
            self._variant.prepare(index, block)
            for run in self._runs:
                run.reply(block.run(run.next_call()))
            return [block.run(call) for call in exact_calls]

    def finish_window(self, exact_logits: Tensor, window: Tensor) -> None:
        logits = self._runs[len(self.compared)].take_logits()[0, :-1]
        if logits.isnan().any():
            raise invalid(
                f"{str(self._variant.model.folder.path)!r} predicts NaN once it is quantized; "
                "take a scheme with more bits, or leave more layers in float"
            )
        self.compared.append(_compare(exact_logits, logits, window[1:].to(logits.device)))


def _run_block(
    exact: Model, runs: Sequence[Run], contenders: Sequence[_Contender], watched: Sequence[int]
) -> None:
    """The block's own error is measured on the `watched` windows."""
    calls = [run.next_call() for run in runs]
    index = calls[0].block
    # The float block is last, since a block may leave something in its arguments for later ones.
    alone = [each.run_block(index, [calls[at] for at in watched]) for each in contenders]
    with exact.loaded(index) as block:
        outputs = [block.run(call) for call in calls]
    for run, output in zip(runs, outputs, strict=True):
        run.reply(output)
    for contender, own_outputs in zip(contenders, alone, strict=True):
        error = sum(map(_relative_error, own_outputs, (outputs[at] for at in watched)))
        contender.block_errors.append({"block": index, "error": error / len(watched)})


def measure(
    exact: Model, variants: Sequence[Variant], texts: Sequence[Text], advance: Callable[[], None]
) -> list[dict[str, Any]]:
    """The figures of each variant. `advance` is called after each block, and at the end."""
    windows = [window for text in texts for window in text.windows]
    starts = list(itertools.accumulate((len(text.windows) for text in texts), initial=0))
    exact.load_outside()
    with refusing(exact.folder, "run"):
        contenders = [_Contender(variant, exact, windows) for variant in variants]
        runs = [Run(exact, window[None]) for window in windows]
        has_ended = runs[0].has_ended()
    while not has_ended:
        with refusing(exact.folder, "run"):
            _run_block(exact, runs, contenders, starts[:-1])
            has_ended = runs[0].has_ended()
        advance()
    for run, window in zip(runs, windows, strict=True):
        logits = run.take_logits()[0, :-1]
        if logits.isnan().any():
            raise invalid(
                f"{str(exact.folder.path)!r} predicts NaN; it is damaged, so get it again"
            )
        for contender in contenders:
            contender.finish_window(logits, window)
    advance()

    def figures_of(contender: _Contender) -> dict[str, Any]:
        by_text = [
            {"name": text.name} | _figures(contender.compared[start:end])
            for text, (start, end) in zip(texts, itertools.pairwise(starts), strict=True)
        ]
        return _figures(contender.compared) | {"texts": by_text, "blocks": contender.block_errors}

    return list(map(figures_of, contenders))


def evaluate(
    source: Path,
    quantized: Path,
    *,
    text: Sequence[Path],
    samples: int,
    length: int,
    device: str | None,
    trust_remote_code: bool,
    listener: Listener,
) -> dict[str, Any]:
    architecture = Architecture(Folder(source), trust_remote_code)
    folder = Folder(quantized)
    config = declared.quantization_config(folder)
    where = choose_device(device)
    exact = Model(architecture, architecture.folder, where, DTYPE)
    other = Model(architecture, folder, where, DTYPE, bool(config.get("kv_cache_scheme")))
    declared.round_as_declared(other, config)
    texts = evaluation_texts(text, architecture.tokenizer(), samples, window_length(exact, length))
    for each in texts:
        check_tokens(exact, each.windows)
    progress = Progress(listener, total=len(exact.blocks) + 1)
    with contextlib.closing(progress):
        (figures,) = measure(exact, [Variant(other)], texts, lambda: progress.advance("Evaluating"))
    architecture.folder.check_unchanged()
    folder.check_unchanged()
    return figures
