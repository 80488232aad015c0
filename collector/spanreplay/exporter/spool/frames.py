"""The format of a spool file: zstd frames with checksums, each an OTLP export request.

`zstd -d` and `spanreplay import` read such a file as it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import zstandard

from spanreplay.otlp import wire
from spanreplay.otlp.signals import OtlpError

_GROUPS, _MEMBERS = 1, 2  # field numbers, alike for spans and log records
_STEP = 2**14


class SpooledRecord(NamedTuple):
    """A span or a log record, with the rest of the two envelopes around it. All are protobuf."""

    resource: bytes
    scope: bytes
    body: bytes


def frame(request: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(request)


def read_frames(data: bytes) -> tuple[list[SpooledRecord], int]:
    """The records of every whole frame, and how many bytes belong to none."""
    records: list[SpooledRecord] = []
    decompressor = zstandard.ZstdDecompressor()
    damaged, position = len(data), 0
    while (start := data.find(zstandard.FRAME_HEADER, position)) >= 0:
        try:
            request, position = _unframe(decompressor, data, start)
            records += list(_records(request))
            damaged -= position - start
        except (zstandard.ZstdError, OtlpError):
            position = start + 1
    return records, damaged


def request_of(records: Iterable[SpooledRecord]) -> bytes:
    """One export request, with each resource and scope in it once."""
    groups: dict[bytes, dict[bytes, list[bytes]]] = {}
    for record in records:
        groups.setdefault(record.resource, {}).setdefault(record.scope, []).append(record.body)
    return b"".join(
        wire.delimited(_GROUPS, _sealed(resource, (_sealed(scope, bodies) for scope, bodies in scopes.items())))
        for resource, scopes in groups.items()
    )


def _unframe(decompressor: zstandard.ZstdDecompressor, data: bytes, start: int) -> tuple[bytes, int]:
    """The frame's content, and where the frame ends."""
    stream, pieces = decompressor.decompressobj(), []
    for offset in range(start, len(data), _STEP):
        pieces.append(stream.decompress(step := data[offset : offset + _STEP]))
        if stream.eof:
            return b"".join(pieces), offset + len(step) - len(stream.unused_data)
    raise OtlpError("it is cut short")


def _records(request: bytes) -> Iterator[SpooledRecord]:
    for group in wire.children(request, _GROUPS):
        resource, scopes = _opened(group)
        for scope, bodies in map(_opened, scopes):
            yield from (SpooledRecord(resource, scope, bytes(body)) for body in bodies)


def _opened(envelope: memoryview) -> tuple[bytes, list[memoryview]]:
    fields = list(wire.fields(envelope))
    rest = b"".join(field.whole for field in fields if field.number != _MEMBERS)
    return rest, [field.payload for field in fields if field.number == _MEMBERS]


def _sealed(rest: bytes, members: Iterable[bytes]) -> bytes:
    return rest + b"".join(wire.delimited(_MEMBERS, member) for member in members)
