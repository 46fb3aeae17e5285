"""The functions that take model folders: checkpoint, calibrate and evaluate."""

import importlib.util
import json
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from quantd._errors import error_for, invalid
from quantd._in_process import engine
from quantd._models.progress import Listener

Path = str | os.PathLike[str]

_CALIBRATED_WINDOWS, _EVALUATED_WINDOWS, _WINDOW_TOKENS = 64, 12, 512


def _path(name: str, path: Path) -> bytes:
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise invalid(f"{name} is {path!r}; give the path of a folder")
    return encoded


def _strings(argument: str, value: str | Sequence[str] | None, examples: str) -> list[str]:
    strings = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(string, str) for string in strings):
        raise invalid(f"{argument} is {value!r}; give strings, such as {examples}")
    return strings


def _settings(set: Mapping[str, str] | None) -> list[str]:
    if not isinstance(set, Mapping | None):
        raise invalid(f"set is {set!r}; give a mapping, such as {{'down_proj': 'W8A16'}}")
    return [f"{pattern}={scheme}" for pattern, scheme in (set or {}).items()]


def _request(
    source: Path,
    destination: Path,
    scheme: str,
    layout: str | None,
    group_size: int | None,
    settings: Sequence[str],
    loaders: str | Sequence[str] | None,
    ignore: str | Sequence[str] | None,
    overwrite: bool,
) -> tuple[object, ...]:
    """The arguments that the engine's plans start with."""
    if not isinstance(group_size, int | None):
        raise invalid(f"group_size is {group_size!r}; give 128, 64 or 32")
    return (
        _path("source", source),
        _path("destination", destination),
        str(scheme),
        str(layout or ""),
        group_size,
        list(settings),
        _strings("loaders", loaders, "'transformers' or 'vllm'"),
        _strings("ignore", ignore, "'down_proj' or 're:REGEX'"),
        bool(overwrite),
    )


def checkpoint(
    source: Path,
    destination: Path,
    *,
    scheme: str,
    layout: str | None = None,
    group_size: int | None = None,
    set: Mapping[str, str] | None = None,
    loaders: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, Any]:
    """Quantizes a Hugging Face model folder, as `quantctl checkpoint` does.

    Args:
        source: The folder of the model.
        destination: The folder to write.
        scheme: Such as "FP8_DYNAMIC" or "W4A16". docs/checkpoints.md lists them.
        layout: "compressed-tensors" or "modelslim". By default the scheme's own.
        group_size: 128, 64 or 32, for the integer schemes with groups. By default the largest that
            divides each layer's width.
        set: Other schemes for some modules, as in {"down_proj": "W8A16"}. The patterns are those
            of `ignore`, and the last one wins.
        loaders: Those that must open the result, of "transformers", "vllm" and "vllm-ascend".
            By default the first two, or the last for ModelSlim.
        ignore: More modules to leave alone: whole parts of a name, or "re:REGEX".
        overwrite: Replaces the model that `destination` holds, and keeps its other files.
        dry_run: Returns the plan and the final size, and writes nothing.
        progress: Is called on this thread with the bytes done and the bytes in all.

    Returns:
        The summary that `quantctl checkpoint --json` prints.
    """
    request = _request(
        source, destination, scheme, layout, group_size, _settings(set), loaders, ignore, overwrite
    )
    summary: dict[str, Any] = json.loads(
        engine().checkpoint(*request, bool(dry_run), progress or (lambda done, total: None))
    )
    return summary


class _Callback(Listener):
    def __init__(self, progress: Callable[[int, int], object] | None) -> None:
        self._progress = progress

    def report(self, stage: str, done: int, total: int, seconds_left: float) -> None:
        if self._progress:
            self._progress(done, total)


def _require_packages() -> None:
    engine()
    for name in "torch", "transformers", "greenlet":
        if importlib.util.find_spec(name) is None:
            raise error_for(
                "FAILED_PRECONDITION",
                f"running a model needs the package {name}; run `pip install 'quantd[calibrate]'`",
            )


def _folder(name: str, path: Path) -> pathlib.Path:
    return pathlib.Path(os.fsdecode(_path(name, path)))


def _files(text: Path | Sequence[Path] | None) -> list[pathlib.Path]:
    paths = [text] if isinstance(text, str | os.PathLike) else list(text or ())
    return [pathlib.Path(path) for path in paths]


def _count(name: str, value: int | None, default: int) -> int:
    if not isinstance(value, int | None):
        raise invalid(f"{name} is {value!r}; give a whole number, such as {default}")
    return default if value is None else value


def run_calibration(
    source: Path,
    destination: Path,
    *,
    scheme: str,
    listener: Listener,
    layout: str | None = None,
    group_size: int | None = None,
    set: Sequence[str] = (),
    loaders: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    text: Path | Sequence[Path] | None = None,
    samples: int | None = None,
    length: int | None = None,
    quick: bool = False,
    kv_cache: str | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
) -> tuple[dict[str, Any], str]:
    """For `calibrate` and for quantctl. Returns the summary, and the checkpoint's report."""
    _require_packages()
    request = _request(
        source, destination, scheme, layout, group_size, set, loaders, ignore, overwrite
    )

    def make_plan(attention: list[str]) -> Any:
        return engine().Calibration(*request, str(kv_cache or ""), attention)

    from quantd._models import calibration, model

    settings = calibration.Settings(
        _files(text),
        _count("samples", samples, _CALIBRATED_WINDOWS),
        _count("length", length, _WINDOW_TOKENS),
        bool(quick),
        bool(kv_cache),
        device and str(device),
        bool(trust_remote_code),
        bool(dry_run),
    )
    folders = _folder("source", source), _folder("destination", destination)
    with model.own_settings():
        return calibration.calibrate(*folders, make_plan, settings, listener)


def calibrate(
    source: Path,
    destination: Path,
    *,
    scheme: str,
    text: Path | Sequence[Path] | None = None,
    samples: int | None = None,
    length: int | None = None,
    quick: bool = False,
    kv_cache: str | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    set: Mapping[str, str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Quantizes a model folder with less loss, by running it on text, as `quantctl calibrate` does.

    Args:
        source: The folder of the model.
        destination: The folder to write. After an interruption, the same call goes on.
        scheme: One of `checkpoint`'s, or "NVFP4" or "FP8".
        text: Files of plain text or JSON Lines. By default a mixed text in the package.
        samples: How many windows of text to learn from. By default 64.
        length: The tokens in each window. By default 512.
        quick: Leaves out the backward pass, which saves some time and loses a little more.
        kv_cache: "fp8" also stores scales for a KV cache.
        device: "cpu", "cuda" or one such as "cuda:1". By default a GPU, if PyTorch sees one.
        trust_remote_code: Runs the Python code that comes with a model.
        set: As for `checkpoint`.
        progress: Is called after each block with the work done and the work in all.
        options: `layout`, `group_size`, `loaders`, `ignore`, `overwrite` and `dry_run`, as for
            `checkpoint`.

    Returns:
        The summary that `quantctl calibrate --json` prints.
    """
    summary, _ = run_calibration(
        source,
        destination,
        scheme=scheme,
        listener=_Callback(progress),
        set=_settings(set),
        text=text,
        samples=samples,
        length=length,
        quick=quick,
        kv_cache=kv_cache,
        device=device,
        trust_remote_code=trust_remote_code,
        **options,
    )
    return summary


def run_evaluation(
    source: Path,
    quantized: Path,
    *,
    listener: Listener,
    text: Path | Sequence[Path] | None = None,
    samples: int | None = None,
    length: int | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """For `evaluate` and for quantctl."""
    _require_packages()
    from quantd._models import evaluation, model

    with model.own_settings():
        return evaluation.evaluate(
            _folder("source", source),
            _folder("quantized", quantized),
            text=_files(text),
            samples=_count("samples", samples, _EVALUATED_WINDOWS),
            length=_count("length", length, _WINDOW_TOKENS),
            device=device and str(device),
            trust_remote_code=bool(trust_remote_code),
            listener=listener,
        )


def evaluate(
    source: Path,
    quantized: Path,
    *,
    text: Path | Sequence[Path] | None = None,
    samples: int | None = None,
    length: int | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, Any]:
    """Measures how far a quantized model is from its original, as `quantctl evaluate` does.

    Args:
        source: The folder of the float model.
        quantized: A compressed-tensors checkpoint of it, from any tool.
        text: Files of plain text or JSON Lines. By default a mixed text in the package.
        samples: How many windows of each text to run. By default 12.
        length: The tokens in each window. By default 512.
        device: "cpu", "cuda" or one such as "cuda:1". By default a GPU, if PyTorch sees one.
        trust_remote_code: Runs the Python code that comes with a model.
        progress: Is called after each block with the work done and the work in all.

    Returns:
        The figures that `quantctl evaluate --json` prints, such as "kl" and "top1".
    """
    return run_evaluation(
        source,
        quantized,
        listener=_Callback(progress),
        text=text,
        samples=samples,
        length=length,
        device=device,
        trust_remote_code=trust_remote_code,
    )
