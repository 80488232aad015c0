"""Decompressing a file, and telling its kind from its first bytes."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Callable
from typing import Literal

import zstandard

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_HEAD = 64 * 1024
_OTHER_FILES = {
    b"PK\x03\x04": "it is a zip archive; unpack it and import the folder",
    b"SQLite format 3": "it is a SQLite database; if it is a spanreplay store, name it with --store",
    b"BZh": "it is compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "it is compressed with xz; unpack it first",
    b"PAR1": "it is a Parquet file; export the traces as JSON, or convert it with pandas' to_json(orient='records')",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
}


class DecompressedFile:
    """A read that fails ends the stream and sets `damage`, so that what came before it is still imported."""

    def __init__(self, file: io.BufferedIOBase, advance: Callable[[int], None]) -> None:
        self.damage: str | None = None
        self.stream = self._buffered(file.read1, advance)
        for _ in range(2):  # a browser may gzip a download that was compressed already
            if self.head.startswith(b"\x1f\x8b"):
                self.stream = self._buffered(gzip.GzipFile(fileobj=self.stream).read1)
            elif self.head.startswith(ZSTD_MAGIC):
                reader = zstandard.ZstdDecompressor().stream_reader(self.stream, read_across_frames=True)
                self.stream = self._buffered(reader.read1)

    @property
    def head(self) -> bytes:
        return self.stream.peek(_HEAD)

    @property
    def form(self) -> Literal["protobuf", "length-prefixed", "text"]:
        """A request starts with the byte of a newline, but unlike text it soon has a 0x12, the tag of any field 2."""
        head = self.head
        if head[:1] < b"\n" and head[4:8] == ZSTD_MAGIC:
            return "length-prefixed"
        if b"\x12" in head and any(head[1:12:2]):  # in UTF-16 that byte may be half a letter
            if head[:1] == b"\n":
                return "protobuf"
            if head[:1] < b"\n" and head[4:5] == b"\n":
                return "length-prefixed"
        return "text"

    @property
    def other_kind(self) -> str | None:
        """What it is, if it is a well-known kind of file that holds no OTLP."""
        head = self.head
        if head[257:262] == b"ustar" and b"\0" in head[:257]:
            return "it is a tar archive; unpack it and import the folder"
        return next((cause for magic, cause in _OTHER_FILES.items() if head.startswith(magic)), None)

    def _buffered(
        self, read: Callable[[int], bytes], advance: Callable[[int], None] = lambda _: None
    ) -> io.BufferedReader[_Filling]:
        def guarded(size: int) -> bytes:
            try:
                data = read(size)
            except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
                self.damage = self.damage or f"it is cut short or damaged ({error})"
                return b""
            advance(len(data))
            return data

        return io.BufferedReader(_Filling(guarded), _HEAD)


class _Filling(io.RawIOBase):
    """Fills every read, so that a peek sees as much of a pipe as of a file."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._ended = read, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        filled = 0
        while filled < len(buffer) and not self._ended:
            data = self._read(len(buffer) - filled)
            buffer[filled : filled + len(data)] = data
            filled += len(data)
            self._ended = not data
        return filled
