"""The folder and the size limit of each destination's spool."""

from __future__ import annotations

import errno
import glob
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from spanreplay.errors import UsageError
from spanreplay.exporter.config import OtlpEndpoint, absolute, digest_of, setting
from spanreplay.exporter.spool.segments import Spool
from spanreplay.otlp.signals import Signal
from spanreplay.text.units import parse_size

FORMAT = 1
DEFAULT_LIMIT = 2**30


def spool_for(endpoint: OtlpEndpoint) -> Spool:
    return _spool_named(endpoint.identity)


def spool_for_store(signal: Signal, location: str) -> Spool:
    return _spool_named(f"store-{signal.name}-{digest_of(location)}")


def adopt_stranded(endpoint: OtlpEndpoint, spool: Spool) -> None:
    """Take over what was spooled for this receiver under an older name, or with wrong credentials.

    Only a spanreplay token shows that the others were wrong. At any other back end they may be another tenant's.
    """
    folder = spool.folder
    former = folder.with_name(folder.name.removesuffix(endpoint.identity) + endpoint.former_identity)
    others = [former] if former != folder else []
    with suppress(OSError):
        if endpoint.has_our_token:
            others += folder.parent.glob(f"{glob.escape(folder.name)}-*")
    for other in others:
        spool.adopt(other)


def _spool_named(identity: str) -> Spool:
    name, limit = f"v{FORMAT}-{identity}", _limit()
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
    return folder if os.access(folder, os.W_OK) else None


def _limit() -> int:
    size = setting("SPANREPLAY_SPOOL_SIZE")
    try:
        return parse_size(f"{size}B" if size.isdecimal() else size) if size else DEFAULT_LIMIT
    except UsageError as error:
        raise UsageError(f"SPANREPLAY_SPOOL_SIZE: {error}") from None
