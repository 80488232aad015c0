"""Lets a proxy find its replay when the client has scrubbed its environment.

The gateway leaves its address in a file named after the replayed process, and the proxy looks for the file of each of
its ancestors. The folder cannot depend on any variable that a client might drop.
"""

from __future__ import annotations

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spanreplay.guard.protocol import current_gateway

_CLOCK_SLACK = 2.0  # seconds; the start of a process is known only to about a second


@contextmanager
def announced(process_id: int, gateway: str) -> Iterator[None]:
    """Mark the process and its descendants as inside the replay. If that fails, a proxy's tools count as unguarded."""
    with suppress(OSError):
        _folder().mkdir(mode=0o700, exist_ok=True)
        _file_of(process_id).write_text(gateway, "ascii")
    try:
        yield
    finally:
        with suppress(OSError):
            _file_of(process_id).unlink()


def find_gateway() -> str | None:
    """Return the address of the replay that this process is inside, if there is one."""
    import psutil

    if gateway := current_gateway():
        return gateway
    own = psutil.Process()
    for process in (own, *own.parents()):
        with suppress(OSError, ValueError, psutil.Error):
            file = _file_of(process.pid)
            # A replay that was killed leaves its file behind, and a later process may get the same id.
            if file.stat().st_mtime >= process.create_time() - _CLOCK_SLACK:
                return file.read_text("ascii")
    return None


def _folder() -> Path:
    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), "spanreplay-replays")
    return Path("/tmp", f"spanreplay-replays-{os.getuid()}")


def _file_of(process_id: int) -> Path:
    """Raises OSError unless the folder is this user's alone, since the address holds the gateway's secret."""
    status = _folder().lstat()
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700):
        raise PermissionError(f"{_folder()} is not private")
    return _folder() / str(process_id)
