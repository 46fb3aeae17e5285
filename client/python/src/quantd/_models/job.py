"""The passes of a calibration through a model, in steps that a later run can go on from.

Each step saves its files before it removes those of the step before. For the block at N:

  inputs-N       its float input, until the backward pass has gone by
  gradients-N    the gradient at that input, which says that the backward pass has come so far
  sensitivity-N  what the backward pass found, until the block is calibrated
  block-N        its result, for the engine's writer
  streams-N      its float and its quantized output, which say that the block is finished
"""

import hashlib
import importlib.metadata
import json
from collections.abc import Sequence

from torch import Tensor

from quantd._models import sensitivity, tokens
from quantd._models.block_calibration import BlockCalibration
from quantd._models.chain import Relay, rehearse
from quantd._models.model import Model, Run, hidden_of, refusing
from quantd._models.plan import Targets, check_followed
from quantd._models.progress import Progress
from quantd._models.structure import Structure, survey
from quantd._models.work import Work


class Job:
    """All that can refuse a model happens as this is made, before the long work."""

    def __init__(self, model: Model, targets: Targets, batches: list[Tensor], quick: bool) -> None:
        self.model, self.targets, self.batches = model, targets, batches
        model.load_outside()
        with refusing(model.folder, "run"):
            self.structure: Structure = survey(model, batches[0], tries_backward=not quick)
        self.order = list(self.structure.blocks)
        check_followed(model, self.order, targets)
        self.goes_backward = self.structure.is_chain and self.structure.is_differentiable
        per_block = sensitivity.FORWARD_COST + sensitivity.BACKWARD_COST
        self._backward_cost = len(self.order) * per_block if self.goes_backward else 0
        self.cost = self._backward_cost + len(self.order) * sensitivity.CALIBRATION_COST

    def fingerprint(self, layers: str) -> str:
        """Of everything that the results depend on."""
        files = sorted(self.model.folder.path.rglob("*.safetensors"))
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

        def stream_bytes(batches: Sequence[Tensor]) -> int:
            return int(sum(batch.numel() for batch in batches) * width * self.model.dtype.itemsize)

        calibration = 4 * stream_bytes(self.batches) + 2 * checkpoint_bytes
        if not self.goes_backward:
            return calibration
        rows = [
            len(layer.weight) if hasattr(layer, "weight") else width
            for block in self.structure.blocks.values()
            for layer in block.regular
        ]
        sensitivities: int = sum(4 * n * sensitivity.coupled_rows(n, width) for n in rows)
        stream = stream_bytes(tokens.for_backward(self.batches))
        return sensitivities + max((len(self.order) + 3) * stream, stream + calibration)

    def run(self, work: Work, progress: Progress) -> None:
        model, blocks = self.model, self.structure.blocks
        finished = work.latest("streams") if self.structure.is_chain else None
        if self.goes_backward and finished is None:
            sensitivity.measure(
                model, self.structure, tokens.for_backward(self.batches), work, progress
            )
        else:
            progress.skip(self._backward_cost)
        start = 0 if finished is None else finished + 1
        progress.skip(sensitivity.CALIBRATION_COST * start)
        runs = self._runs_from(start, work) if start < len(blocks) else []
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
            felt = sensitivity.load(work, at, block, model.device) if self.goes_backward else {}
            calibration = BlockCalibration(
                model, block, self.structure.blocks[index], self.targets, felt
            )
            outputs = calibration.run(
                [run.next_call() for run in runs[:count]], [run.next_call() for run in runs[count:]]
            )
        for run, output in zip(runs, outputs, strict=True):
            run.reply(output)
        notes = vars(calibration.result).copy()
        work.save("block", at, notes.pop("tensors"), notes)
        if self.structure.is_chain:
            # Streams tell much about the text, so none is kept longer than it is needed.
            needed = outputs if at + 1 < len(self.order) else []
            work.save_streams("streams", at, [hidden_of(output) for output in needed])
            work.remove("streams", at - 1)
        work.remove("sensitivity", at)
        work.remove("gradients", 0)
