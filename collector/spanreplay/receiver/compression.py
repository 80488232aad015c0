"""Undoing a request's Content-Encoding a piece at a time, so that a small body cannot fill the memory."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Callable, Iterator

import zstandard

from spanreplay.otlp.signals import OtlpError
from spanreplay.receiver.statuses import UnsupportedMediaError

_PIECE = 2**20
_ZSTD_STEP = 128  # bytes, which can stand for 4 MiB
_GZIP = b"\x1f\x8b"


def decompress(body: bytes, encoding: str, hold: Callable[[int], None]) -> bytes:
    """Decompress a body. `hold` is called with the size so far, and raises to stop."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity", "none"):
        if (found := encoding_of(body)) in ("gzip", "zstd"):
            raise OtlpError(f"the body is compressed with {found}, so it needs the header Content-Encoding: {found}")
        return body
    if encoding not in _READERS:
        raise UnsupportedMediaError(f"the Content-Encoding must be gzip, zstd or deflate, not {encoding[:100]!r}")
    plain = io.BytesIO()
    try:
        for piece in _READERS[encoding](body) if body else ():
            hold(plain.tell() + len(piece))
            plain.write(piece)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise OtlpError(f"the body is not valid {encoding}: {error}") from None
    return plain.getvalue()


def encoding_of(message: bytes) -> str:
    """Tell the compression by the first bytes, with which no export request begins."""
    if message.startswith(_GZIP):
        return "gzip"
    if message.startswith(zstandard.FRAME_HEADER):
        return "zstd"
    return "deflate" if _has_zlib_header(message) else "identity"


def _has_zlib_header(body: bytes) -> bool:
    return len(body) > 1 and body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0


def _gunzip(body: bytes) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        yield from iter(lambda: file.read(_PIECE), b"")


def _inflate(body: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS if _has_zlib_header(body) else -zlib.MAX_WBITS)  # some send none
    while not inflater.eof:
        piece = inflater.decompress(body, _PIECE)
        body = inflater.unconsumed_tail
        if not (piece or body or inflater.eof):
            raise EOFError("it is cut short")
        yield piece
    if inflater.unused_data:
        raise EOFError("there is more data after its end")


def _unzstd(body: bytes) -> Iterator[bytes]:
    """Decompress in small steps, since the library cannot both bound its output and detect truncation."""
    decompressor = zstandard.ZstdDecompressor()
    position = 0
    while position < len(body):
        frame = decompressor.decompressobj()
        while not frame.eof:
            if not (step := body[position : position + _ZSTD_STEP]):
                raise EOFError("it is cut short")
            yield frame.decompress(step)
            position += len(step)
        position -= len(frame.unused_data)


_READERS = {"gzip": _gunzip, "x-gzip": _gunzip, "zstd": _unzstd, "deflate": _inflate}
