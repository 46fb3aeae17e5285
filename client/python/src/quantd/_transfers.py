"""The three ways in which a call's bytes travel: in messages, through rings, or not at all."""

import contextlib
import queue
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from quantd._arrays import Wire, allocate, as_array, size_of
from quantd._errors import UnavailableError, error_for
from quantd._protocol import RunRequest, encode_request
from quantd._regions import RegionPool

CHUNK_BYTES = 1 << 20
# The larger of the two rings, and how many pieces go round the input's.
_RING_BYTES = 16 << 20
_PIECES = 4


def _copy(target: memoryview, source: Any) -> None:
    # Unlike assigning to a memoryview, this lets other threads run.
    np.copyto(np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8))


class Transfer:
    """Moves every byte in messages. Only `requests` runs on a thread of gRPC's."""

    def __init__(self, plan: Any, inputs: Mapping[str, Wire], like: Any) -> None:
        self.plan = plan
        self._inputs = inputs
        self._like = like
        self._chunk_bytes = dict.fromkeys(inputs, CHUNK_BYTES)
        self._outputs: list[Any] = []
        self._unwritten: dict[str, memoryview] = {}
        for spec in plan.outputs:
            array, self._unwritten[spec.name] = self._allocate(spec)
            self._outputs.append(array)

    def _allocate(self, spec: Any) -> tuple[Any, memoryview]:
        return allocate(spec.dtype, list(spec.shape), self._like)

    def requests(self) -> Iterator[bytes]:
        """In the order that lets the server hold the least: the sliced inputs last, and in step."""
        starts = sorted(
            (name in self.plan.sliced_inputs, start / len(wire.data), name, start)
            for name, wire in self._inputs.items()
            for start in range(0, len(wire.data), self._chunk_bytes[name])
        )
        for *_, name, start in starts:
            request = self._request(
                name, start, self._inputs[name].data[start : start + self._chunk_bytes[name]]
            )
            if request is None:
                return
            yield request

    def _request(self, name: str, start: int, data: memoryview) -> bytes | None:
        """None once the call has ended."""
        return encode_request(RunRequest(), [(name, data)])

    def receive(self, chunk: Any) -> None:
        data = chunk.data
        self._advance(chunk.tensor, len(data))[:] = data

    def _advance(self, name: str, size: int) -> memoryview:
        """Returns the next `size` bytes of an output."""
        room = self._unwritten[name]
        self._unwritten[name] = room[size:]
        return room[:size]

    def stop(self) -> None:
        """Lets `requests` end, however the call did."""

    def finish(self) -> list[Any]:
        """Returns the outputs of a call that succeeded."""
        if any(map(len, self._unwritten.values())):
            raise error_for("INTERNAL", "the server broke the protocol: the outputs are incomplete")
        return self._outputs


def _shared_request(
    name: str, where: Mapping[str, Any], destination: Mapping[str, Any] | None
) -> bytes:
    return encode_request(
        RunRequest(chunks=[{"tensor": name, "shared": where}], destination=destination), []
    )


class RingTransfer(Transfer):
    """Copies the main input and the first output through two rings in one region.

    They grow in proportion, so the output received shows how much of the input the server is done
    with. Keeping the input within one ring of that protects both rings, with no acknowledgements.
    """

    def __init__(self, plan: Any, inputs: Mapping[str, Wire], like: Any, pool: RegionPool) -> None:
        self._main, self._first = plan.sliced_inputs[0], plan.outputs[0].name
        self._output_bytes = size_of(plan.outputs[0].dtype, plan.outputs[0].shape)
        self._growth = self._output_bytes / len(inputs[self._main].data)  # A power of two.
        self._ring = int(_RING_BYTES / max(self._growth, 1))
        # A full ring must hold a whole unit, or no result would ever make room.
        if plan.unit_bytes > self._ring - self._ring // _PIECES:
            raise error_for("UNAVAILABLE", "a unit does not fit the ring")
        self._pool = pool
        self._region = pool.take(2 * _RING_BYTES)
        self._memory = memoryview(self._region.memory)
        self._progress: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self._consumed = 0.0
        super().__init__(plan, inputs, like)
        self._chunk_bytes[self._main] = self._ring // _PIECES

    def _request(self, name: str, start: int, data: memoryview) -> bytes | None:
        if name != self._main:
            return super()._request(name, start, data)
        while start + len(data) - self._consumed > self._ring:
            if (consumed := self._progress.get()) is None:
                return None
            self._consumed = consumed
        offset = start % self._ring
        _copy(self._memory[offset : offset + len(data)], data)
        destination = self._region.range(self._ring, int(self._ring * self._growth))
        return _shared_request(
            name, self._region.range(offset, len(data)), None if start else destination
        )

    def receive(self, chunk: Any) -> None:
        if chunk.HasField("shared"):
            offset, size = chunk.shared.offset, chunk.shared.size
            _copy(self._advance(chunk.tensor, size), self._memory[offset : offset + size])
        else:
            super().receive(chunk)
        if chunk.tensor == self._first:
            self._progress.put(
                (self._output_bytes - len(self._unwritten[self._first])) / self._growth
            )

    def stop(self) -> None:
        self._progress.put(None)

    def finish(self) -> list[Any]:
        self._pool.give_back(self._region)
        return super().finish()


class DirectTransfer(Transfer):
    """For a main input that already lies in a region: the first output gets a region too."""

    def __init__(
        self,
        plan: Any,
        inputs: Mapping[str, Wire],
        like: Any,
        pool: RegionPool,
        source: Mapping[str, Any],
    ) -> None:
        self._main, self._first = plan.sliced_inputs[0], plan.outputs[0]
        self._source = source
        self._size = size_of(self._first.dtype, self._first.shape)
        self._pool = pool
        self._region = pool.take(self._size)
        super().__init__(plan, inputs, like)
        # With another sliced input the two must go in step. Alone, the whole is one message.
        if len(plan.sliced_inputs) == 1:
            self._chunk_bytes[self._main] = len(inputs[self._main].data)

    def _allocate(self, spec: Any) -> tuple[Any, memoryview]:
        if spec.name != self._first.name:
            return super()._allocate(spec)
        return None, memoryview(self._region.memory)[: self._size]

    def _request(self, name: str, start: int, data: memoryview) -> bytes | None:
        if name != self._main:
            return super()._request(name, start, data)
        where = {**self._source, "offset": self._source["offset"] + start, "size": len(data)}
        return _shared_request(name, where, None if start else self._region.range(0, self._size))

    def receive(self, chunk: Any) -> None:
        if chunk.HasField("shared"):
            self._advance(chunk.tensor, chunk.shared.size)
        else:
            super().receive(chunk)

    def finish(self) -> list[Any]:
        _, *others = super().finish()
        lent = self._pool.lend(self._region, self._size)
        return [as_array(lent, self._first.dtype, list(self._first.shape), self._like), *others]


def choose_transfer(
    plan: Any, inputs: Mapping[str, Wire], like: Any, pool: RegionPool | None
) -> Transfer:
    main = inputs[plan.sliced_inputs[0]].data if plan.sliced_inputs else b""
    if pool is not None and len(main) > CHUNK_BYTES:
        if source := pool.find(memoryview(main)):
            with contextlib.suppress(UnavailableError):
                return DirectTransfer(plan, inputs, like, pool, source)
        with contextlib.suppress(UnavailableError):
            return RingTransfer(plan, inputs, like, pool)
    return Transfer(plan, inputs, like)
