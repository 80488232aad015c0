"""A chunk: a compressed OTLP export request that holds some of one trace's spans, or of its log records."""

from __future__ import annotations

import threading
import zlib
from enum import IntEnum
from typing import NamedTuple

import zstandard

from spanreplay.store.interface import DamagedTraceError

ZSTD_PROTOBUF = 1  # the only codec so far
INGEST_LEVEL = 1
COMPACTION_LEVEL = 6


class ChunkSignal(IntEnum):
    SPANS = 0
    LOGS = 1


class _Codecs(threading.local):
    """One thread's compressors. They are costly to make, and not safe to share between threads."""

    def __init__(self) -> None:
        self.compressors = {level: zstandard.ZstdCompressor(level) for level in (INGEST_LEVEL, COMPACTION_LEVEL)}
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def compress(raw: bytes, level: int) -> bytes:
    return _codecs.compressors[level].compress(raw)


def decompress(data: bytes) -> bytes:
    return _codecs.decompressor.decompress(data)


class Chunk(NamedTuple):
    """A row of the chunks table."""

    trace_id: bytes
    signal: int
    first_item: int
    item_count: int
    codec: int
    raw_bytes: int
    checksum: int
    data: bytes

    @classmethod
    def pack(
        cls,
        trace_id: bytes,
        signal: int,
        item_count: int,
        raw: bytes,
        *,
        first_item: int = 0,
        level: int = INGEST_LEVEL,
    ) -> Chunk:
        data = compress(raw, level)
        return cls(trace_id, int(signal), first_item, item_count, ZSTD_PROTOBUF, len(raw), _crc(trace_id, data), data)

    def unpack(self) -> bytes:
        """Return the serialized request. Concatenating several gives one request that holds them all."""
        if not isinstance(self.data, bytes) or _crc(self.trace_id, self.data) != self.checksum:
            raise self.damaged("fails its checksum")
        if self.codec != ZSTD_PROTOBUF:
            raise self.damaged(f"has the unknown codec {self.codec}")
        try:
            return decompress(self.data)
        except zstandard.ZstdError:
            raise self.damaged("cannot be decompressed") from None

    def damaged(self, problem: str) -> DamagedTraceError:
        items = "spans" if self.signal == ChunkSignal.SPANS else "log records"
        last = self.first_item + self.item_count
        return damaged(self.trace_id, f"the chunk of its {items} {self.first_item + 1} to {last} {problem}")


def damaged(trace_id: bytes, problem: str) -> DamagedTraceError:
    error = DamagedTraceError(
        f"Trace {trace_id.hex()} is damaged: {problem}. Restore it from a backup, or delete it and send it again."
    )
    error.problem = problem
    return error


def _crc(trace_id: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(trace_id))
