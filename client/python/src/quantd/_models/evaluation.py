"""Measures how far quantized models' predictions are from the float model's."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from quantd._errors import invalid
from quantd._models import declared
from quantd._models.model import Architecture, Model, Part, Run, choose_device, hidden_of, refusing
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


def measure(
    exact: Model, variants: Sequence[Variant], texts: Sequence[Text], advance: Callable[[], None]
) -> list[dict[str, Any]]:
    """The figures of each variant. `advance` is called after each block, and at the end."""
    windows = [(i, window) for i, text in enumerate(texts) for window in text.windows]
    # A block's own error is measured on the first window of each text.
    firsts = [at for at, (i, _) in enumerate(windows) if at == 0 or windows[at - 1][0] != i]
    exact.load_outside()
    for variant in variants:
        variant.model.load_outside()
        variant.prepare(None, variant.model.outside)
        variant.model.share_outside(exact)
    exact_runs, *runs = (
        [Run(model, window[None]) for _, window in windows]
        for model in (exact, *(variant.model for variant in variants))
    )
    blocks: list[list[dict[str, Any]]] = [[] for _ in variants]
    while not exact_runs[0].has_ended:
        index = exact_runs[0].call.block
        alone = []
        for variant, own in zip(variants, runs, strict=True):
            with variant.model.loaded(index) as block:
                variant.prepare(index, block)
                alone.append([block.run(exact_runs[at].call) for at in firsts])
                for run in own:
                    run.reply(block.run(run.call))
        with exact.loaded(index) as block:
            outputs = [block.run(run.call) for run in exact_runs]
        for run, output in zip(exact_runs, outputs, strict=True):
            run.reply(output)
        for errors, own_outputs in zip(blocks, alone, strict=True):
            error = sum(map(_relative_error, own_outputs, (outputs[at] for at in firsts)))
            errors.append({"block": index, "error": error / len(firsts)})
        advance()

    compared: list[list[list[Tensor]]] = [[[] for _ in texts] for _ in variants]
    for at, (text, window) in enumerate(windows):
        logits = exact_runs[at].take_logits()[0, :-1]
        if logits.isnan().any():
            raise invalid(
                f"{str(exact.folder.path)!r} predicts NaN; it is damaged, so get it again"
            )
        for own, results in zip(runs, compared, strict=True):
            following = window[1:].to(logits.device)
            results[text].append(_compare(logits, own[at].take_logits()[0, :-1], following))
    advance()
    return [
        _figures([window for text in results for window in text])
        | {"texts": [{"name": t.name} | _figures(r) for t, r in zip(texts, results, strict=True)]}
        | {"blocks": errors}
        for results, errors in zip(compared, blocks, strict=True)
    ]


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
    with contextlib.closing(progress), refusing(architecture.folder, "run"):
        (figures,) = measure(exact, [Variant(other)], texts, lambda: progress.advance("Evaluating"))
    architecture.folder.check_unchanged()
    folder.check_unchanged()
    if math.isnan(figures["kl"]):
        raise invalid(
            f"{str(quantized)!r} predicts NaN; it is damaged, so quantize the model again"
        )
    return figures
