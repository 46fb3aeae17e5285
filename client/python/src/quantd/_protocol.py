"""The messages of quantd.v1, in a pool of their own, so that no generated copy can clash."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_SCHEMA = descriptor_pb2.FileDescriptorSet.FromString(
    (files("quantd") / "quantd.binpb").read_bytes()
)
_MESSAGES = message_factory.GetMessages(_SCHEMA.file)

RunRequest: Any = _MESSAGES["quantd.v1.RunRequest"]
RunResponse: Any = _MESSAGES["quantd.v1.RunResponse"]
_Chunk: Any = _MESSAGES["quantd.v1.Chunk"]

RUN_METHOD = "/quantd.v1.Quantd/Run"
REQUEST_ID_TRAILER = "quantd-request-id"


def _field_prefix(message: Any, field: str, length: int) -> bytes:
    prefix = bytearray([message.DESCRIPTOR.fields_by_name[field].number << 3 | 2])
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def encode_request(head: Any, chunks: list[tuple[str, memoryview]]) -> bytes:
    """Serializes `head` with `chunks`, copying their bytes once, not three times."""
    parts: list[bytes | memoryview] = [head.SerializeToString()]
    for tensor, data in chunks:
        fields = _Chunk(tensor=tensor).SerializeToString() + _field_prefix(
            _Chunk, "data", len(data)
        )
        parts += [_field_prefix(RunRequest, "chunks", len(fields) + len(data)), fields, data]
    return b"".join(parts)
