"""Masking and erasing through a service's API."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote

from spanreplay.otlp.values import encodable
from spanreplay.privacy.erasing import require_one_subject
from spanreplay.privacy.values import ApplyRequest, Erased, EraseRequest, MaskReport
from spanreplay.redaction.rules import MaskRule, require_valid
from spanreplay.retention import Progress

if TYPE_CHECKING:
    from spanreplay.store.remote.connection import Connection


class RemotePrivacy:
    """The methods of `Privacy`, over HTTP. The service reports no progress."""

    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    def rules(self) -> list[MaskRule]:
        return self._call("GET", "/masks", list[MaskRule])

    def set_rule(self, rule: MaskRule) -> MaskRule:
        require_valid(rule)
        return self._call("POST", "/masks", MaskRule, body=rule)

    def remove_rule(self, name: str) -> MaskRule:
        return self._call("DELETE", f"/masks/{quote(encodable(name), safe='')}", MaskRule)

    def apply(self, *, dry_run: bool, progress: Callable[[Progress], None] | None = None) -> MaskReport:
        return self._call("POST", "/maskings", MaskReport, body=ApplyRequest(dry_run))

    def erase(self, request: EraseRequest) -> Erased:
        require_one_subject(request)
        return self._call("POST", "/erasures", Erased, body=request)
