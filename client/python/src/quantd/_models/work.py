"""The folder in which a calibration keeps what it has finished, so that it can go on later."""

import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from quantd._errors import error_for, invalid

# The engine's survey of a destination knows this name.
NAME = ".quantctl-calibration"


def _is_ours(folder: Path) -> bool:
    """By a file of our own, since a network file system may map us to another user."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid == folder.stat().st_uid


class Work:
    """Each file has a kind and a number, and is there whole or not at all."""

    def __init__(self, destination: Path, fingerprint: str) -> None:
        """Work with another fingerprint is of another run, and is removed."""
        self.folder = destination / NAME
        is_old = os.path.lexists(self.folder)
        if is_old and (self.folder.is_symlink() or not _is_ours(self.folder)):
            raise invalid(f"{str(self.folder)!r} is a link, or another user's; remove it")
        # The streams in it say much about the calibration text.
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._handle = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise invalid(
                f"another calibration is writing to {str(destination)!r}; wait for it, or give "
                "another folder"
            ) from None
        except OSError:  # Some network file systems have no locks.
            pass
        mark = self.folder / f"{fingerprint}.settings"
        self.has_discarded = not mark.exists() and any(self.folder.iterdir())
        if not mark.exists():
            self._empty()
            mark.touch()

    def _empty(self) -> None:
        # The mark goes first, so that no later run trusts what a kill leaves of the rest.
        for file in sorted(self.folder.iterdir(), key=lambda file: file.suffix != ".settings"):
            file.unlink()

    def close(self) -> None:
        os.close(self._handle)

    def remove_all(self) -> None:
        self._empty()
        self.folder.rmdir()

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.iterdir())

    def path(self, kind: str, number: int) -> Path:
        return self.folder / f"{kind}-{number}.safetensors"

    def has(self, kind: str, number: int) -> bool:
        return self.path(kind, number).exists()

    def latest(self, kind: str, pick: Callable[[Iterable[int]], int] = max) -> int | None:
        files = self.folder.glob(f"{kind}-*.safetensors")
        numbers = [int(file.stem.rpartition("-")[2]) for file in files]
        return pick(numbers) if numbers else None

    def remove(self, kind: str, number: int) -> None:
        self.path(kind, number).unlink(missing_ok=True)

    def save(
        self, kind: str, number: int, tensors: Mapping[str, Tensor], notes: Any = None
    ) -> None:
        partial = self.folder / "partial"
        dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        try:
            save_file(dense, partial, metadata={"notes": json.dumps(notes)})
        except SafetensorError as error:
            raise error_for(
                "UNKNOWN",
                f"cannot write in {str(self.folder)!r} ({error}); make room, and run the same "
                "command to go on",
            ) from None
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(self.path(kind, number))
        os.fsync(self._handle)

    def load(self, kind: str, number: int, device: torch.device) -> dict[str, Tensor]:
        with safe_open(self.path(kind, number), "pt") as file:
            # A copy is aligned as a new tensor is, which the order of a sum can depend on.
            return {
                name: file.get_tensor(name).to(device, copy=True) for name in file.offset_keys()
            }

    def notes(self, kind: str, number: int) -> Any:
        with safe_open(self.path(kind, number), "pt") as file:
            return json.loads(file.metadata()["notes"])

    def save_streams(self, kind: str, number: int, streams: Sequence[Tensor]) -> None:
        self.save(kind, number, {str(i): stream for i, stream in enumerate(streams)})

    def load_streams(self, kind: str, number: int, device: torch.device) -> list[Tensor]:
        streams = self.load(kind, number, device)
        return [streams[str(i)] for i in range(len(streams))]
