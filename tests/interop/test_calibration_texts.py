"""The files that `--text` takes, and the windows that are cut from them."""

import functools
import gzip
import json
import os
import threading
import tracemalloc

import pytest
import small_models
import torch
from quantd import RequestError
from quantd._models import text_files
from quantd._models.texts import calibration_texts, evaluation_texts

TEMPLATE = "<s>{% for m in messages %}<turn>{{ m.role }}|{{ m.content }}{% endfor %}"
LINES = [f"Zeile {number}: Grüße, 世界" for number in range(200)]
PLAIN = "\n".join(LINES) + "\n"
ROWS = [{"text": line} for line in LINES]
QUESTION, ANSWER = "Which is the longest river in the province? " * 2, "The Orlava."
TURNS = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]


byte_tokenizer = functools.partial(small_models.byte_tokenizer, template=TEMPLATE)
TOKENIZER = byte_tokenizer()


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def numbered(count, letter="n"):
    """Words of 8 bytes that tell where they stood."""
    return "".join(f" {letter}{number:06}" for number in range(count))


def first_words(windows):
    return [TOKENIZER.decode(window).split()[0] for window in windows]


def whole(path, tokenizer=TOKENIZER):
    """All of a small file, as one window."""
    (text,) = evaluation_texts([path], tokenizer, 1, 1 << 20)
    return text.windows[0].tolist()


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def test_windows_are_evenly_spaced(save):
    path = save("a.txt", numbered(400))
    (text,) = evaluation_texts([path], TOKENIZER, 4, 32)
    assert (text.name, text.windows.dtype, text.windows.shape) == ("a.txt", torch.int64, (4, 32))
    assert first_words(text.windows) == ["n000048", "n000148", "n000248", "n000348"]


@pytest.mark.parametrize(
    ("words", "shape", "held"),
    [
        (50_000, (16, 64), 4),
        (160, (16, 64), 4),
        (80, (8, 64), 2),
        (16, (1, 64), 1),
        (8, (1, 32), 1),
    ],
)
def test_no_text_is_used_twice(save, words, shape, held):
    path = save("a.txt", numbered(words))
    windows, (text,) = calibration_texts([path, path], TOKENIZER, 16, 64, 4)
    assert (windows.shape, text.windows.shape, text.name) == (shape, (held, shape[1]), "a.txt")
    used = TOKENIZER.decode(torch.cat([windows, text.windows]).flatten()).split()
    assert len(used) == len(set(used))


def test_files_get_equal_shares_as_far_as_they_can(save):
    sizes = {"a": 30_000, "b": 16, "c": 300}
    paths = [save(letter, numbered(size, letter)) for letter, size in sizes.items()]
    windows, texts = calibration_texts(paths, TOKENIZER, 12, 64, 0)
    assert ("".join(word[0] for word in first_words(windows)), texts) == ("aaaaabbccccc", [])


def test_files_shorter_than_a_window_are_joined(save):
    paths = [save(letter, numbered(4, letter)) for letter in "abcdefg"]
    windows, (text,) = calibration_texts(paths, TOKENIZER, 12, 64, 2)
    assert (windows.shape, text.windows.shape, text.name) == ((2, 64), (1, 64), "a and 6 more")


@pytest.mark.parametrize("name", ["big.txt", "big.jsonl", "big.json"])
def test_a_large_file_is_sampled_throughout_in_little_memory(save, name):
    parts = [f" {number:07}" * 250 for number in range(10_000)]
    write = {"big.txt": "".join, "big.jsonl": jsonl, "big.json": json.dumps}[name]
    path = save(name, write(parts))
    tracemalloc.start()
    (text,) = evaluation_texts([path], TOKENIZER, 10, 64)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    places = [int(TOKENIZER.decode(window).split()[1]) for window in text.windows]
    assert places == pytest.approx(range(500, 10_000, 1000), abs=200)


@pytest.mark.parametrize("adds_bos", [False, True])
def test_windows_begin_with_bos_if_the_tokenizer_adds_it(save, adds_bos):
    (text,) = evaluation_texts([save("a.txt", PLAIN)], byte_tokenizer(adds_bos), 3, 32)
    assert (text.windows == 256).tolist() == [[adds_bos] + [False] * 31] * 3
    chat = save("a.jsonl", jsonl([{"messages": TURNS}]))
    assert whole(chat, byte_tokenizer(adds_bos))[:2] == [256, 257]


def test_special_tokens_in_plain_text_stay_text(save):
    assert max(whole(save("a.txt", "<s>struck out</s> <turn>" * 9))) < 256
    assert TOKENIZER.encode("<turn>") == [257]


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last newline": lambda text: text.rstrip(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("block", [1 << 18, 37])
def test_the_way_of_saving_does_not_matter(save, monkeypatch, how, block):
    monkeypatch.setattr(text_files, "_BLOCK", block)
    assert TOKENIZER.decode(whole(save("a", SAVED_AS[how](PLAIN)))) == "\n".join(LINES)
    assert TOKENIZER.decode(whole(save("a", SAVED_AS[how](jsonl(ROWS))))) == "\n\n".join(LINES)


LAYOUTS = {
    "blank lines": "\n" + jsonl(ROWS).replace("\n", "\n \n"),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "strings": jsonl(LINES),
    "content": jsonl({"content": line, "text": None, "score": -1.5e3} for line in LINES),
    "empty rows": jsonl([{"text": ""}, *ROWS, {"text": None}, {"messages": []}]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_rows_does_not_matter(save, monkeypatch, layout):
    monkeypatch.setattr(text_files, "_BLOCK", 37)
    assert TOKENIZER.decode(whole(save("a.json", LAYOUTS[layout]))) == "\n\n".join(LINES)


def test_a_pipe_gives_what_the_file_does(save, tmp_path):
    content = gzip.compress(jsonl(ROWS).encode())
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=save, args=("pipe", content), daemon=True).start()
    assert whole(tmp_path / "pipe") == whole(save("a.json.gz", content))


PARTS = [{"type": "image_url", "image_url": {}}, {"type": "text", "text": QUESTION}]
CHATS = [
    {"messages": TURNS, "prompt": "left out"},
    {"messages": [{"role": "user", "content": PARTS}, TURNS[1]]},
    {"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": ANSWER}]},
    {"prompt": QUESTION, "completion": ANSWER},
    {"prompt": TURNS[:1], "completion": TURNS[1:]},
    {"instruction": QUESTION, "input": "", "output": ANSWER},
]


@pytest.mark.parametrize("row", CHATS)
def test_chats_go_through_the_template(save, row):
    path = save("a.jsonl", jsonl([row]))
    assert whole(path) == TOKENIZER.encode(f"<s><turn>user|{QUESTION}<turn>assistant|{ANSWER}")
    plain = whole(path, byte_tokenizer(template=None))
    assert TOKENIZER.decode(plain) == f"user: {QUESTION}\n\nassistant: {ANSWER}"


def test_a_template_does_not_see_todays_date(save):
    tokenizer = byte_tokenizer(template="{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE)
    tokens = whole(save("a.jsonl", jsonl(CHATS)), tokenizer)
    assert tokenizer.decode(tokens).startswith("2025-01-15")


def test_a_chat_that_the_template_refuses_is_named(save):
    tokenizer = byte_tokenizer(template="{{ raise_exception('roles must alternate') }}")
    with pytest.raises(RequestError, match=r"a\.jsonl', line 201, .*roles must alternate"):
        whole(save("a.jsonl", jsonl(ROWS + CHATS)), tokenizer)


def test_half_a_surrogate_pair_is_replaced(save):
    path = save("a.jsonl", json.dumps({"text": QUESTION + "\ud83d"}))
    assert TOKENIZER.decode(whole(path)) == QUESTION + "?"


def test_rows_and_chats_have_limits(save, monkeypatch):
    monkeypatch.setattr(text_files, "CHAT_LIMIT", 74)
    path = save("a.jsonl", jsonl(CHATS[:1]))
    assert TOKENIZER.decode(whole(path)) == "<s><turn>user|" + QUESTION[:74]
    monkeypatch.setattr(text_files, "ROW_LIMIT", 1000)
    for size in (1000, 1 << 20):
        with pytest.raises(RequestError, match="line 201, has a row of more than 1,000 characters"):
            whole(save("a.jsonl", jsonl([*ROWS, "x" * size])))


REFUSED = [
    ("empty.txt", "", "is empty"),
    ("blank.txt", " \n" * 100, "is empty"),
    ("empty.json", "[]", "is empty"),
    ("short.txt", "Too short.", "has only 10 tokens; give at least 64"),
    ("latin.txt", "one\ntwo\nGrüße".encode("cp1252"), "line 3, is not UTF-8 (byte 0xfc)"),
    ("wide.txt", "text".encode("utf-16-le"), "line 1, has a zero byte"),
    ("image.png", b"\x89PNG\r\n\x1a\n\0", "it is binary"),
    ("train.parquet", b"PAR1\x15\x04", "is Parquet"),
    ("cut.gz", gzip.compress(PLAIN.encode())[:-20], "is a damaged gzip file"),
    ("cut.jsonl", jsonl(ROWS)[:-5], "line 200, is not valid JSON"),
    ("python.jsonl", f'"a"\n\n{ROWS[0]}\n' + jsonl(ROWS), "line 3, is not valid JSON"),
    ("keys.jsonl", jsonl([*ROWS, {"body": "a"}]), 'line 201, has a row with the keys ["body"]'),
    ("ids.jsonl", "[5, 6]", "line 1, has the row 5"),
    ("number.jsonl", '{"text": 5}', 'has 5 for "text"'),
    ("turns.jsonl", jsonl([TURNS]), "has a message for a row"),
    ("roles.jsonl", '{"messages": ["hello"]}', 'has the message "hello"'),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[0] for case in REFUSED])
def test_a_refusal_names_the_file_and_the_cause(save, name, content, cause):
    path = save(name, content)
    with pytest.raises(RequestError) as refused:
        calibration_texts([path], TOKENIZER, 4, 32, 1)
    assert f"text '{path}'" in str(refused.value)
    assert cause in str(refused.value)


def test_wrong_arguments_are_refused(tmp_path):
    with pytest.raises(RequestError, match="is a folder"):
        whole(tmp_path)
    with pytest.raises(RequestError, match="cannot be read: No such file"):
        whole(tmp_path / "missing")
    with pytest.raises(RequestError, match="samples is 0; it must be at least 1"):
        evaluation_texts([], TOKENIZER, 0, 32)
