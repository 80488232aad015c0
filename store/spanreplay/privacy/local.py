"""Masking and erasing on a store whose database this process has open."""

from __future__ import annotations

import getpass
import socket
from collections.abc import Callable

from spanreplay.errors import UsageError
from spanreplay.privacy.applying import mask_stored
from spanreplay.privacy.erasing import Eraser
from spanreplay.privacy.values import Erased, EraseRequest, MaskReport
from spanreplay.redaction.rules import MaskRule
from spanreplay.retention import Progress
from spanreplay.store.interface import Digester
from spanreplay.store.sql import masks
from spanreplay.store.sql.store import SqlStore


class Privacy:
    def __init__(self, store: SqlStore, digester: Digester) -> None:
        self._store, self._database, self._digester = store, store.database, digester

    def rules(self) -> list[MaskRule]:
        """List the masking rules by name."""
        with self._database.reading() as connection:
            return masks.rules(connection)

    def set_rule(self, rule: MaskRule) -> MaskRule:
        """Add or wholly replace a rule. Every writer follows it from its next batch."""
        masks.put_rule(self._database, rule)
        return rule

    def remove_rule(self, name: str) -> MaskRule:
        return masks.remove_rule(self._database, name)

    def apply(self, *, dry_run: bool, progress: Callable[[Progress], None] = lambda _: None) -> MaskReport:
        """Mask what is already stored."""
        if (masker := self._store.masker()) is None:
            raise UsageError("There is no masking rule to apply. Make one with `spanreplay mask set`.")
        return mask_stored(self._database, masker, dry_run=dry_run, progress=progress)

    def erase(self, request: EraseRequest, by: str | None = None) -> Erased:
        """`by` is who the history names, by default this machine's user."""
        return Eraser(self._store, self._digester).erase(request, by or _local_user())


def _local_user() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container may run under an id that has no name
        return socket.gethostname()
