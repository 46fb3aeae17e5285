"""Reads plain text, JSON Lines or a JSON array in one pass, holding one row at a time."""

import codecs
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantd._errors import QuantdError, invalid

# In characters. A longer row is refused, and the rest of a longer chat is left out.
ROW_LIMIT = 16_000_000
CHAT_LIMIT = 100_000

_BLOCK = 1 << 18
# UTF-32's first, since it begins as UTF-16's does.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'[\s\ufeff]*(\[\s*)?\{\s*"')
# Skipping these reads an array, lines, and several files joined by `cat` alike.
_BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff]*")
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "developer": "system"}


@dataclass(frozen=True)
class Chat:
    line: int
    messages: list[dict[str, str]]


def refusal(path: Path, cause: str, line: int | None = None) -> QuantdError:
    return invalid(f"text '{path}'{f', line {line},' if line else ''} {cause}")


def read(path: Path) -> Iterator[str | Chat]:
    """A file's chats and stretches of text, in order. A row's text ends with an empty line."""
    blocks = _blocks(path)
    first = next(blocks, "")
    blocks = itertools.chain([first], blocks)
    if not (_JSON_NAME.search(path.name) or _JSON_START.match(first)):
        yield from blocks
        return
    for line, row in _rows(path, blocks):
        try:
            document = _document(row, line)
        except ValueError as error:
            raise refusal(path, str(error), line) from None
        if isinstance(document, Chat):
            if any(message["content"] for message in document.messages):
                yield document
        elif document.strip():
            yield document.rstrip("\n") + "\n\n"


def _bytes(path: Path) -> Iterator[bytes]:
    if path.is_dir():
        raise refusal(path, "is a folder; name the files in it")
    try:
        with path.open("rb") as file:
            # A pipe promises only one byte to peek at, and no text begins with gzip's first.
            stream = gzip.GzipFile(fileobj=file) if file.peek(1)[:1] == b"\x1f" else file
            while block := stream.read(_BLOCK):
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise refusal(path, f"is a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise refusal(path, f"cannot be read: {error.strerror}") from None


def _blocks(path: Path) -> Iterator[str]:
    """The decoded text, with every kind of line end as a line feed."""
    blocks = _bytes(path)
    first = next(blocks, b"")
    if first.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        raise refusal(path, "is Parquet or Arrow; export it as JSON Lines, with Dataset.to_json")
    encoding = next((name for bom, name in _ENCODINGS.items() if first.startswith(bom)), "UTF-8")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    for block in itertools.chain([first.removeprefix(codecs.BOM_UTF8)], blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            cause = f"is not {encoding} (byte {error.object[error.start]:#04x})"
            fix = "save it as UTF-8 text, unpacked or with gzip"
            raise refusal(
                path, f"{cause}: it is binary, or in another encoding; {fix}", line
            ) from None
        if (zero := text.find("\0")) >= 0:
            cause = "has a zero byte: it is binary, or UTF-16 with no BOM; save it as UTF-8 text"
            raise refusal(path, cause, line + text.count("\n", 0, zero))
        line += text.count("\n")
        yield text


def _rows(path: Path, blocks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each JSON value, and the line that it begins on."""
    decode = json.JSONDecoder().raw_decode
    too_long = f"has a row of more than {ROW_LIMIT:,} characters; split it, or give plain text"
    text, start, line, has_ended = "", 0, 1, False
    while True:
        gap = _BETWEEN_ROWS.match(text, start)
        assert gap
        start, line = gap.end(), line + gap[0].count("\n")
        try:
            row, end = decode(text, start)
        except json.JSONDecodeError as error:
            if has_ended and start == len(text):
                return
            # The end of a block can also fall inside a word or an escape.
            is_cut = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
            if has_ended or not is_cut:
                cause = f"is not valid JSON ({error.msg.removesuffix(' at')})"
                fix = "repair that row, or name a file of plain text *.txt"
                raise refusal(path, f"{cause}; {fix}", line) from None
            if len(text) - start > ROW_LIMIT:
                raise refusal(path, too_long, line) from None
            # Doubling keeps the time for a long row linear.
            more = list(itertools.islice(blocks, 1 + (len(text) - start) // _BLOCK))
            text, start, has_ended = "".join([text[start:], *more]), 0, not more
            continue
        except (RecursionError, ValueError) as error:
            raise refusal(path, f"cannot be read ({error}); remove that row", line) from None
        if end - start > ROW_LIMIT:
            raise refusal(path, too_long, line)
        yield line, row
        start, line = end, line + text.count("\n", start, end)


def _document(row: Any, line: int) -> str | Chat:
    if isinstance(row, str):
        return row
    if not isinstance(row, dict):
        raise ValueError(f"has the row {json.dumps(row)[:40]}; a row is an object or a string")
    # A table that was exported has every column in every row, with null for those not in use.
    given = {key: value for key, value in row.items() if value is not None}
    if turns := given.get("messages", given.get("conversations")):
        return _chat(turns, line)
    if "role" in given and "content" in given:
        raise ValueError('has a message for a row; write each chat as {"messages": [...]}')
    if "instruction" in given:
        parts = (_text(given.get(key), key) for key in ("instruction", "input"))
        question = _turns("\n\n".join(filter(None, parts)), "user")
        return _chat(question + _turns(given.get("output"), "assistant"), line)
    if "prompt" in given and "completion" in given:
        question = _turns(given["prompt"], "user")
        return _chat(question + _turns(given["completion"], "assistant"), line)
    for key in ("text", "content"):
        if key in given:
            return _text(given[key], key)
    if any(key in row for key in ("text", "content", "messages", "conversations")):
        return ""
    raise ValueError(
        f"has a row with the keys {json.dumps(list(row), ensure_ascii=False)[:200]}; a row needs "
        '"text", "content", "messages", "conversations", "prompt" and "completion", or '
        '"instruction" and "output"'
    )


def _turns(value: Any, role: str) -> list[Any]:
    if isinstance(value, list):
        return value
    return [{"role": role, "content": value}] if value else []


def _text(value: Any, key: str) -> str:
    """A string, or the text in a list of parts. Images and sounds are left out."""
    if isinstance(value, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in value)
        return "\n".join(_text(part, key) for part in parts if part is not None)
    if not isinstance(value, str | None):
        raise ValueError(f'has {json.dumps(value)[:40]} for "{key}", which must be a string')
    return value or ""


def _chat(turns: Any, line: int) -> Chat:
    messages = []
    room = CHAT_LIMIT
    for turn in turns if isinstance(turns, list) else [turns]:
        role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
        if not isinstance(role, str) or not turn.keys() & {"content", "value", "tool_calls"}:
            raise ValueError(
                f"has the message {json.dumps(turn)[:60]}; a chat is a list of objects with "
                '"role" and "content", or "from" and "value"'
            )
        content = _text(turn.get("content", turn.get("value")), "content")
        if not content and turn.get("tool_calls"):
            content = json.dumps(turn["tool_calls"], ensure_ascii=False)
        role = role.lower()
        messages.append({"role": _ROLES.get(role, role), "content": content[:room]})
        if (room := room - len(role) - len(content)) <= 0:
            break
    return Chat(line, messages)
