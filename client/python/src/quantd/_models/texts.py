"""Cuts texts into the windows of tokens that a model is calibrated and evaluated on.

With no files it uses calibration.jsonl and evaluation.jsonl, which lie beside it. Both are
model-written: a language model wrote them for this package, as a mix of prose, chats, code,
mathematics and eleven languages. They are not a source of facts, and their people are invented.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from quantd._errors import invalid
from quantd._models.text_files import Chat, read, refusal

_CALIBRATION = Path(__file__).with_name("calibration.jsonl")
_EVALUATION = Path(__file__).with_name("evaluation.jsonl")
_BUILT_IN = "built-in"
_FEWEST_TOKENS = 64
# More than a token takes of any ordinary text, so that a passage fills a window.
_CHARACTERS_PER_TOKEN = 12
# Some chat templates write today's date, which would change the windows from day to day.
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format | replace('%Y', '2025') | replace('%m', '01')"
    " | replace('%b', 'Jan') | replace('%B', 'January') | replace('%d', '15') }}{% endmacro +%}"
)

Passage = list[str | Chat]


@dataclass(frozen=True)
class Text:
    name: str
    windows: torch.Tensor  # int64 [count, length], with no padding


def calibration_texts(
    paths: Sequence[Path], tokenizer: Any, samples: int, length: int, held_out: int
) -> tuple[torch.Tensor, list[Text]]:
    """Up to `samples` windows to calibrate on, and a Text of up to `held_out` others.

    The files give equal shares, as far as each can. Too little text gives fewer windows, and
    then shorter ones. With `held_out=0` there is no Text.
    """
    _require_at_least(samples=(samples, 1), length=(length, 2), held_out=(held_out, 0))
    if not paths:
        windows, _ = calibration_texts([_CALIBRATION], tokenizer, samples, length, 0)
        return windows, evaluation_texts([], tokenizer, held_out, length) if held_out else []
    # A file that is named twice would put the same windows on both sides.
    paths = list({os.path.realpath(path): Path(path) for path in paths}.values())
    wanted = samples + held_out
    windows = _windows(paths, tokenizer, wanted, length, fewest=2 if held_out else 1)
    if not held_out:
        return windows, []
    is_held = torch.zeros(len(windows), dtype=torch.bool, device=windows.device)
    is_held[_spaced(max(1, len(windows) * held_out // wanted), len(windows))] = True
    names = [path.name for path in paths]
    name = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
    return windows[~is_held], [Text(name, windows[is_held])]


def evaluation_texts(
    paths: Sequence[Path], tokenizer: Any, samples: int, length: int
) -> list[Text]:
    """A Text for each file, of up to `samples` windows that do not overlap."""
    _require_at_least(samples=(samples, 1), length=(length, 2))
    named = [(path.name, path) for path in map(Path, paths)] or [(_BUILT_IN, _EVALUATION)]
    return [Text(name, _windows([path], tokenizer, samples, length, 1)) for name, path in named]


def _require_at_least(**arguments: tuple[int, int]) -> None:
    for name, (value, least) in arguments.items():
        if value < least:
            raise invalid(f"{name} is {value}; it must be at least {least}")


def _spaced(count: int, total: int) -> list[int]:
    """The middles of `count` equal parts of range(total)."""
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def _windows(
    paths: Sequence[Path], tokenizer: Any, wanted: int, length: int, fewest: int
) -> torch.Tensor:
    """Up to `wanted` windows, which are made shorter if there would not be `fewest` of them."""
    bos = _bos(tokenizer)
    files = [_tokens(path, tokenizer, wanted, length - len(bos)) for path in paths]
    total = sum(map(len, files))
    if total < _FEWEST_TOKENS:
        quoted = " with ".join(f"'{path}'" for path in paths)
        raise invalid(f"text {quoted} has only {total} tokens; give at least {_FEWEST_TOKENS}")
    width = min(length - len(bos), total // fewest)
    sources = [run[: len(run) // width * width].view(-1, width) for run in _joined(files, width)]
    shares = _shares(wanted, [len(source) for source in sources])
    chosen = torch.cat(
        [source[_spaced(share, len(source))] for source, share in zip(sources, shares, strict=True)]
    )
    return torch.cat([chosen.new_tensor(bos).expand(len(chosen), -1), chosen], dim=1)


def _joined(files: Sequence[torch.Tensor], width: int) -> list[torch.Tensor]:
    """Joins each file that cannot fill a window to its neighbour, so that it still counts."""
    runs: list[torch.Tensor] = []
    for tokens in files:
        if runs and len(runs[-1]) < width:
            tokens = torch.cat([runs.pop(), tokens])
        runs.append(tokens)
    if len(runs[-1]) < width:
        runs[-2:] = [torch.cat([runs[-1], runs[-2]])]
    return runs


def _shares(wanted: int, sizes: Sequence[int]) -> list[int]:
    """Equal parts of `wanted`, where the larger sources make up what the smaller ones lack."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], wanted // (len(sizes) - done))
        wanted -= shares[index]
    return shares


def _bos(tokenizer: Any) -> list[int]:
    """The BOS token, if the tokenizer begins a text with it."""
    bos = [tokenizer.bos_token_id]
    marked, bare = (tokenizer.encode("a", add_special_tokens=add) for add in (True, False))
    return bos if marked[:1] == bos and marked[: len(bare)] != bare else []


def _tokens(path: Path, tokenizer: Any, wanted: int, width: int) -> torch.Tensor:
    """A small file's tokens, or those of evenly spaced passages that fill `wanted` windows."""
    kept: list[Passage] = []
    stride = 1
    # The length of a pipe is not known beforehand, so the sample is thinned as it grows.
    for index, passage in enumerate(_passages(path, width * _CHARACTERS_PER_TOKEN)):
        if index % stride == 0:
            kept.append(passage)
        if len(kept) > 2 * max(wanted, _FEWEST_TOKENS):
            kept, stride = kept[::2], 2 * stride
    if stride == 1:
        tokens = _encode(path, tokenizer, list(itertools.chain.from_iterable(kept)))
    else:
        tokens = []
        for passage in kept:
            # Whole windows, so that none spans the gap between two passages.
            run = _encode(path, tokenizer, passage)
            tokens += run[: len(run) // width * width] or run
    if not tokens:
        raise refusal(path, "is empty; give a file that has text in it")
    return torch.tensor(tokens, dtype=torch.int64)


def _passages(path: Path, size: int) -> Iterator[Passage]:
    """The file in parts of `size` characters. A chat is not divided, so it may overfill one."""
    passage: Passage = []
    room = size
    for document in read(path):
        if isinstance(document, Chat):
            passage.append(document)
            room -= sum(len(turn["role"]) + len(turn["content"]) for turn in document.messages)
        else:
            start = 0
            while len(document) - start > room:
                yield [*passage, document[start : start + room]]
                passage, start, room = [], start + room, size
            passage.append(document[start:])
            room -= len(document) - start
        if room <= 0:
            yield passage
            passage, room = [], size
    if passage:
        yield passage


def _encode(path: Path, tokenizer: Any, passage: Passage) -> list[int]:
    def encode(text: str, is_plain: bool) -> list[int]:
        # JSON can spell half of a surrogate pair, which no tokenizer takes.
        text = text.encode(errors="replace").decode()
        options = {"add_special_tokens": False, "split_special_tokens": is_plain, "verbose": False}
        return list(tokenizer.encode(text, **options)) if text.strip() else []

    bos = _bos(tokenizer)
    tokens: list[int] = []
    plain: list[str] = []
    for document in passage:
        if isinstance(document, str):
            plain.append(document)
        elif not tokenizer.chat_template:
            plain += (f"{turn['role']}: {turn['content']}\n\n" for turn in document.messages)
        else:
            chat = encode(_render(path, tokenizer, document), is_plain=False)
            # The window brings its own BOS, and two in a row upset a model.
            tokens += encode("".join(plain), is_plain=True)
            tokens += chat[len(bos) :] if chat[: len(bos)] == bos else chat
            plain = []
    return tokens + encode("".join(plain).rstrip(), is_plain=True)


def _render(path: Path, tokenizer: Any, chat: Chat) -> str:
    try:
        template = _FIXED_DATE + tokenizer.get_chat_template()
        return str(
            tokenizer.apply_chat_template(chat.messages, chat_template=template, tokenize=False)
        )
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"has a chat that the model's template refuses ({error})"
        raise refusal(path, f'{cause}; change it, or give it as "text"', chat.line) from None
