"""One whole calibration: the plan, the passes through the model, the evaluation and the files."""

import contextlib
import gc
import hashlib
import importlib.metadata
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from quantd._errors import error_for, invalid
from quantd._models import evaluation, reports, sensitivity, tokens
from quantd._models.block_calibration import BlockCalibration
from quantd._models.chain import Relay, rehearse
from quantd._models.model import Architecture, Model, Run, choose_device, hidden_of, refusing
from quantd._models.outcome import evaluate_work
from quantd._models.plan import Targets, check_followed, read_targets
from quantd._models.progress import Listener, Progress
from quantd._models.stored import Folder
from quantd._models.structure import Structure, survey
from quantd._models.texts import calibration_texts
from quantd._models.work import Work

_EVALUATED_WINDOWS = 8
_EVALUATION_COST = 1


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


class _Job:
    """All that is decided before the long work starts."""

    def __init__(self, model: Model, targets: Targets, batches: list[Tensor], quick: bool) -> None:
        self.model, self.targets, self.batches = model, targets, batches
        model.load_outside()
        with refusing(model.folder, "run"):
            self.structure: Structure = survey(model, batches[0])
        self.order = list(self.structure.blocks)
        self.goes_backward = self.structure.is_chain and not quick

    @property
    def cost(self) -> int:
        backward = sensitivity.FORWARD_COST + sensitivity.BACKWARD_COST if self.goes_backward else 0
        return len(self.order) * (backward + sensitivity.CALIBRATION_COST)

    def fingerprint(self, layers: str) -> str:
        """Of everything that the results depend on."""
        files = sorted(self.model.folder.path.glob("*.safetensors"))
        facts = [
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files],
            [importlib.metadata.version(name) for name in ("quantd", "torch", "transformers")],
            [self.model.folder.config, layers, self.goes_backward],
            [cache.name for block in self.model.blocks for cache in block.caches],
            [self.model.device.type, str(self.model.dtype), [b.tolist() for b in self.batches]],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def work_bytes(self, checkpoint_bytes: int) -> int:
        """An upper bound, with the checkpoint itself."""
        width = self.model.network.get_input_embeddings().weight.shape[1]
        count = sum(batch.numel() for batch in self.batches)
        stream: int = count * width * self.model.dtype.itemsize
        if not self.goes_backward:
            return 4 * stream + 2 * checkpoint_bytes
        rows = [
            len(layer.weight) if hasattr(layer, "weight") else width
            for block in self.structure.blocks.values()
            for layer in block.regular
        ]
        sensitivities: int = sum(4 * (n * sensitivity.coupled_rows(n, width) + count) for n in rows)
        backward = (len(self.order) + 3) * stream
        return sensitivities + max(backward, 5 * stream + 2 * checkpoint_bytes)

    def run(self, work: Work, progress: Progress) -> None:
        model, blocks = self.model, self.structure.blocks
        finished = work.latest("streams") if self.structure.is_chain else None
        if self.goes_backward and finished is None:
            sensitivity.measure(model, self.structure, self.batches[:-1], work, progress)
        elif self.goes_backward:
            progress.skip(len(blocks) * (sensitivity.FORWARD_COST + sensitivity.BACKWARD_COST))
        start = 0 if finished is None else finished + 1
        progress.skip(sensitivity.CALIBRATION_COST * start)
        runs = self._runs_from(start, work)
        for at in range(start, len(blocks)):
            self._calibrate(at, runs, work)
            progress.advance("Calibrating", sensitivity.CALIBRATION_COST)

    def _runs_from(self, start: int, work: Work) -> Sequence[Run | Relay]:
        """Those of the float model, and then those of the quantized one."""
        if not self.structure.is_chain:
            return [Run(self.model, batch) for batch in 2 * self.batches]
        rehearsals = [rehearse(self.model, self.structure, batch)[:2] for batch in self.batches]
        if start == 0:
            return [Relay(calls, first.clone()) for calls, first in 2 * rehearsals]
        streams = work.load_streams("streams", start - 1, self.model.device)
        pairs = zip(2 * rehearsals, streams, strict=True)
        return [Relay(calls[start:], hidden) for (calls, _), hidden in pairs]

    def _calibrate(self, at: int, runs: Sequence[Run | Relay], work: Work) -> None:
        model, index, count = self.model, self.order[at], len(self.batches)
        with model.loaded(index) as block:
            felt = {}
            if self.goes_backward:
                felt = sensitivity.load(work, at, block, self.batches[:-1], model.device)
            calibration = BlockCalibration(
                model, block, self.structure.blocks[index], self.targets, felt
            )
            outputs = calibration.run(
                [run.take_call() for run in runs[:count]], [run.take_call() for run in runs[count:]]
            )
        for run, output in zip(runs, outputs, strict=True):
            run.reply(output)
        notes = vars(calibration.result).copy()
        work.save("block", at, notes.pop("tensors"), notes)
        if self.structure.is_chain:
            work.save_streams("streams", at, [hidden_of(output) for output in outputs])
            work.remove("streams", at - 1)
        work.remove("sensitivity", at)
        work.remove("gradients", 0)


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
    check_followed(model, targets)
    tokenizer = architecture.tokenizer()
    length = evaluation.window_length(model, settings.length)
    windows, texts = calibration_texts(
        settings.text, tokenizer, settings.samples, length, _EVALUATED_WINDOWS
    )
    for each in windows, *(text.windows for text in texts):
        evaluation.check_tokens(model, each)
    vocabulary = min(tokenizer.vocab_size, len(model.network.get_input_embeddings().weight))
    del tokenizer
    job = _Job(model, targets, tokens.batches_of(windows, vocabulary), settings.quick)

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
            figures = evaluate_work(
                architecture,
                device,
                targets,
                settings.kv_cache,
                work,
                order,
                texts,
                lambda: progress.advance("Evaluating", _EVALUATION_COST),
            )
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
