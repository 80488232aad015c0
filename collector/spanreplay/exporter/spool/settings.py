"""Where a receiver's spool lies, and how large it may grow."""

from __future__ import annotations

import errno
import os
import tempfile
from pathlib import Path

from platformdirs import user_state_path

from spanreplay.errors import UsageError
from spanreplay.exporter.config import OtlpEndpoint, absolute, setting
from spanreplay.exporter.spool.segments import Spool
from spanreplay.text.units import parse_size

FORMAT = 1
DEFAULT_LIMIT = 2**30


def spool_for(endpoint: OtlpEndpoint) -> Spool:
    name, limit = f"v{FORMAT}-{endpoint.identity}", _limit()
    if root := absolute(setting("SPANREPLAY_SPOOL")) or _state_folder():
        return Spool(Path(root, name), limit)
    # Not in a folder of ours within it: another user could make that one first, and then swap what it holds.
    user = os.geteuid() if hasattr(os, "geteuid") else ""
    return Spool(Path(tempfile.gettempdir(), f"spanreplay-{user}-{name}"), limit)


def _state_folder() -> Path | None:
    """None where the user has no home to write to, as in many containers and serverless functions."""
    try:
        folder = user_state_path("spanreplay", appauthor=False) / "spool"
    except RuntimeError:
        return None
    if not folder.is_absolute():
        return None
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # those pass, and the next run would look here
            return None
    return folder


def _limit() -> int:
    size = setting("SPANREPLAY_SPOOL_SIZE")
    try:
        return parse_size(f"{size}B" if size.isdecimal() else size) if size else DEFAULT_LIMIT
    except UsageError as error:
        raise UsageError(f"SPANREPLAY_SPOOL_SIZE: {error}") from None
