"""One whole calibration: the plan, the passes through the model, the evaluation and the files."""

import contextlib
import functools
import gc
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from quantd._errors import error_for, invalid
from quantd._models import evaluation, reports, tokens
from quantd._models.job import Job
from quantd._models.model import Architecture, Model, choose_device
from quantd._models.outcome import evaluate_work
from quantd._models.plan import read_targets
from quantd._models.progress import Listener, Progress
from quantd._models.stored import Folder
from quantd._models.texts import calibration_texts
from quantd._models.work import Work

_EVALUATED_WINDOWS = 8
_EVALUATION_COST = 2


@dataclass(frozen=True)
class Settings:
    text: Sequence[Path]
    samples: int
    length: int
    quick: bool
    kv_cache: bool
    device: str | None
    trust_remote_code: bool
    dry_run: bool


def _working_dtype(folder: Folder, device: torch.device) -> torch.dtype:
    """bfloat16 for a model that has it, where the hardware makes that faster."""
    largest = max(
        folder.tensors, key=lambda name: torch.Size(folder.tensors[name]["shape"]).numel()
    )
    is_fast = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )
    is_own = folder.dtype_of(largest) == torch.bfloat16
    return torch.bfloat16 if is_own and is_fast else torch.float32


def _check_room(work: Work, needed: int) -> None:
    room = shutil.disk_usage(work.folder).free + work.size
    if needed > room:
        if work.size == 0:
            work.remove_all()
        raise error_for(
            "UNKNOWN",
            f"calibration needs {reports.size(needed)} in {str(work.folder.parent)!r}, which has "
            f"{reports.size(room)} free; make room, or add --quick, which needs less",
        )


def calibrate(
    source: Path,
    destination: Path,
    make_plan: Callable[[list[str]], Any],
    settings: Settings,
    listener: Listener,
) -> tuple[dict[str, Any], str]:
    """Returns the summary, and the checkpoint's part of it as text.

    `make_plan` gives the engine's plan, for the names of the attention modules with a cache.
    """
    started = time.monotonic(), time.process_time()
    architecture = Architecture(Folder(source), settings.trust_remote_code)
    folder, device = architecture.folder, choose_device(settings.device)
    model = Model(architecture, folder, device, _working_dtype(folder, device), settings.kv_cache)
    attention = [cache.name for block in model.blocks for cache in block.caches]
    if settings.kv_cache and not attention:
        raise invalid(
            "--kv-cache is fp8, but no loader takes such scales for this model; leave it out"
        )
    plan = make_plan(attention)
    targets = read_targets(plan.layers())
    tokenizer = architecture.tokenizer()
    length = evaluation.window_length(model, settings.length)
    windows, texts = calibration_texts(
        settings.text, tokenizer, settings.samples, length, _EVALUATED_WINDOWS
    )
    for each in windows, *(text.windows for text in texts):
        evaluation.check_tokens(model, each)
    vocabulary = min(tokenizer.vocab_size, len(model.network.get_input_embeddings().weight))
    del tokenizer
    job = Job(model, targets, tokens.batches_of(windows, vocabulary), settings.quick)

    summary = json.loads(plan.summary())
    facts = {
        "windows": len(windows),
        "length": windows.shape[1],
        "built_in_text": not settings.text,
        "backward_pass": job.goes_backward,
        "device": str(device),
        "disk_bytes": job.work_bytes(summary["bytes_after"]),
    }
    listener.say(reports.announcement(facts, len(job.order), job.structure.is_chain))
    if settings.dry_run:
        return summary | {"calibration": facts}, plan.report()

    order, cost = job.order, job.cost
    progress = Progress(listener, cost + _EVALUATION_COST * (len(order) + 1))
    with contextlib.closing(Work(destination, job.fingerprint(plan.layers()))) as work:
        _check_room(work, facts["disk_bytes"])
        if work.has_discarded:
            listener.say("An interrupted run had other settings, so this one starts afresh.")
        elif work.size > 0 and job.structure.is_chain:
            listener.say("Going on from where an earlier run stopped.")
        with contextlib.closing(progress):
            job.run(work, progress)
            # The evaluation builds its own models, and this one's modules refer to one another.
            del job, model
            gc.collect()
            facts["seconds"] = time.monotonic() - started[0]
            facts["cpu_seconds"] = time.process_time() - started[1]
            advance = functools.partial(progress.advance, "Evaluating", _EVALUATION_COST)
            arguments = architecture, targets, settings.kv_cache, work, order, texts, advance
            try:
                figures = evaluate_work(device, *arguments)
            except torch.OutOfMemoryError:  # In float32, a block may no longer fit the GPU.
                figures = evaluate_work(torch.device("cpu"), *arguments)
        notes = [work.notes("block", at) for at in range(len(order))]
        for kind in "fallbacks", "unreached":
            facts[kind] = [name for block in notes for name in block[kind]]
        folder.check_unchanged()
        started = time.monotonic(), time.process_time()
        files = [os.fsencode(work.path("block", at)) for at in range(len(order))]
        written, report = plan.write(files, reports.card(facts, figures), lambda done, total: None)
        work.remove_all()
    facts["seconds"] += time.monotonic() - started[0]
    facts["cpu_seconds"] += time.process_time() - started[1]
    return json.loads(written) | {"calibration": facts} | figures, report
