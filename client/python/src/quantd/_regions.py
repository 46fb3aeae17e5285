"""Memory shared with a server on this host. docs/protocol.md describes the exchange."""

import mmap
import os
import select
import socket
import weakref
from typing import Any

import numpy as np

from quantd import _forks
from quantd._errors import error_for

_REGISTRATION_SECONDS = 5.0
# Idle regions count against the server's budget.
_MOST_IDLE_REGIONS = 8
_MOST_IDLE_BYTES = 256 << 20


def _address_of(data: Any) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


class Region:
    """Memory that the server has mapped too, for as long as this object lives."""

    def __init__(self, companion: str, size: int) -> None:
        """Raises OSError if the server takes no region from this process."""
        import fcntl  # Windows has none, and never gets here.

        self._forks_before = _forks.count
        self._registration = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        weakref.finalize(self, self._registration.close)
        self._registration.settimeout(_REGISTRATION_SECONDS)
        self._registration.connect(companion)
        with open(
            os.memfd_create("quantd", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "r+b", 0
        ) as file:
            file.truncate(size)
            # Sealed, it cannot be shrunk under either side.
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            socket.send_fds(self._registration, [b"\0"], [file.fileno()])
            answer = self._registration.recv(1024)
            if not answer.startswith(b"+"):
                raise OSError(answer[1:].decode() or "the server takes no region from this process")
            self.memory = mmap.mmap(file.fileno(), size)
        self._handle = answer[1:]

    def is_registered(self) -> bool:
        """False once the server has hung up."""
        events = select.poll()
        events.register(self._registration, select.POLLIN)
        return not events.poll(0)

    def is_reusable(self) -> bool:
        """Not after a fork, since the other process may still hold an array in it, or reuse it."""
        return self._forks_before == _forks.count and self.is_registered()

    def range(self, offset: int, size: int) -> dict[str, object]:
        return {"region": self._handle, "offset": offset, "size": size}

    def offset_of(self, data: memoryview) -> int | None:
        offset = _address_of(data) - _address_of(self.memory)
        return offset if 0 <= offset < len(self.memory) else None


class RegionPool:
    """Keeps regions between calls, because a new one's page faults cost more than a call."""

    def __init__(self, address: str) -> None:
        self._companion = address.removeprefix("unix:").removeprefix("//") + ".shm"
        # It is reentrant, as collecting an array gives its region back at any moment.
        self._lock = _forks.lock
        self._idle: list[Region] = []
        self._lent: weakref.WeakSet[Region] = weakref.WeakSet()
        _forks.in_each_child(self.clear)

    def take(self, size: int) -> Region:
        """Raises UnavailableError if the server takes no such region now."""
        with self._lock:
            for region in list(self._idle):
                if size <= len(region.memory) <= 2 * size and region in self._idle:
                    self._idle.remove(region)
                    if region.is_reusable():
                        return region
        try:
            return Region(self._companion, size)
        except OSError as failure:
            self.clear()  # The idle ones may be what is in the way.
            raise error_for(
                "UNAVAILABLE", f"no shared memory at {self._companion!r}: {failure}"
            ) from None

    def give_back(self, region: Region) -> None:
        """Only if no failed call has used it, since the server may still be writing for that."""
        if not region.is_reusable():
            return
        with self._lock:
            self._idle.append(region)
            del self._idle[:-_MOST_IDLE_REGIONS]
            while sum(len(idle.memory) for idle in self._idle) > _MOST_IDLE_BYTES:
                del self._idle[0]

    def lend(self, region: Region, size: int) -> Any:
        """Returns bytes of the region, which comes back when the last view of them is gone."""
        lent = np.frombuffer(region.memory, np.uint8, size)
        weakref.finalize(lent, self.give_back, region)
        with self._lock:
            self._lent.add(region)
        return lent

    def find(self, data: memoryview) -> dict[str, object] | None:
        """The range that `data` occupies, if it is in a region that the server still has."""
        with self._lock:
            regions = list(self._lent)
        for region in regions:
            if (offset := region.offset_of(data)) is not None and region.is_registered():
                return region.range(offset, len(data))
        return None

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()
