"""Claims on traces, so that two index workers of a SQLite store do not read the same one.

A claim is a lock on one byte of an empty side file, so it ends with its process. Such locks belong to a process, and
do not keep its threads apart.
"""

from __future__ import annotations

import errno
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

HAS_CLAIMS = sys.platform != "win32"


@contextmanager
def claiming(path: Path, trace_ids: Sequence[bytes], most: int) -> Iterator[list[bytes]]:
    """Claim traces for the block. If no lock can be had, as on a full disk, work goes on and may be done twice."""
    with ExitStack() as stack:
        claimed = list(trace_ids[:most])
        if HAS_CLAIMS:
            try:
                descriptor = os.open(path, os.O_CREAT | os.O_WRONLY, 0o600)
            except OSError:
                pass
            else:
                stack.callback(os.close, descriptor)  # which releases the locks
                claimed = list(islice((each for each in trace_ids if _claim(descriptor, each)), most))
        yield claimed


def _claim(descriptor: int, trace_id: bytes) -> bool:
    import fcntl

    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(trace_id) >> 1)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
