"""One attempt at a Run stream: it writes the inputs while it reads the results."""

import queue
from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from quantd._arrays import Wire, beside, note_result
from quantd._connection import StartRun
from quantd._errors import error_for
from quantd._protocol import RunRequest, RunResponse, encode_request
from quantd._regions import RegionPool
from quantd._transfers import CHUNK_BYTES, Transfer, choose_transfer


def _requests(
    call: Any, inputs: Mapping[str, Wire], chosen: queue.SimpleQueue[Transfer | None]
) -> bytes | Iterator[bytes]:
    """A small call is one message. A large one waits for the plan, which says how to send it."""

    def in_turn() -> Iterator[bytes]:
        yield encode_request(RunRequest(call=call), [])
        if transfer := chosen.get():
            yield from transfer.requests()

    if sum(len(wire.data) for wire in inputs.values()) > CHUNK_BYTES:
        return in_turn()
    chunks = [(name, wire.data) for name, wire in inputs.items()]
    return encode_request(RunRequest(call=call, last=True), chunks)


def run_stream(
    start: StartRun, call: Any, inputs: Mapping[str, Wire], like: Any, regions: RegionPool | None
) -> list[Any]:
    """Returns the outputs in the operator's order, in `like`'s library and on its device."""
    chosen: queue.SimpleQueue[Transfer | None] = queue.SimpleQueue()
    transfer = None
    replies = start(_requests(call, inputs, chosen))
    try:
        for reply in map(RunResponse.FromString, replies):
            if transfer is None:
                transfer = choose_transfer(reply.plan, inputs, like, regions)
                chosen.put(transfer)
            for chunk in reply.chunks:
                transfer.receive(chunk)
    except grpc.RpcError as failure:
        # This client's own idle regions may be what keeps the server busy.
        if regions is not None and failure.code() == grpc.StatusCode.UNAVAILABLE:
            regions.clear()
        raise
    finally:
        # After an error or Ctrl-C, these free the server and the thread that writes.
        replies.cancel()
        chosen.put(None)
        if transfer is not None:
            transfer.stop()
    if transfer is None:
        raise error_for("INTERNAL", "the server broke the protocol: it sent no plan")
    return [
        note_result(beside(output, like), spec.dtype)
        for output, spec in zip(transfer.finish(), transfer.plan.outputs, strict=True)
    ]
