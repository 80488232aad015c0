"""Operations on masking and erasing. Rules need the scope admin, since even a rule may spell out a secret."""

from __future__ import annotations

from spanreplay.privacy.local import Privacy
from spanreplay.privacy.values import ApplyRequest, Erased, EraseRequest, MaskReport
from spanreplay.redaction.rules import MaskRule
from spanreplay.service.api.operation import Operation
from spanreplay.service.indexing import digester
from spanreplay.store.remote.contract import StandInRequest
from spanreplay.store.sql.store import SqlStore


def _privacy(store: SqlStore) -> Privacy:
    return Privacy(store, digester())


def list_masks(store: SqlStore) -> list[MaskRule]:
    """List the masking rules by name."""
    return _privacy(store).rules()


def set_mask(store: SqlStore, body: MaskRule) -> MaskRule:
    """Set a masking rule. This replaces the whole of any rule of that name."""
    return _privacy(store).set_rule(body)


def remove_mask(store: SqlStore, name: str) -> MaskRule:
    """Remove a masking rule. What it has masked stays masked."""
    return _privacy(store).remove_rule(name)


def apply_masks(store: SqlStore, body: ApplyRequest) -> MaskReport:
    """Mask the stored traces for good, or count those that would change. The reply comes when it is over."""
    return _privacy(store).apply(dry_run=body.dry_run)


def get_stand_ins(store: SqlStore, body: StandInRequest) -> list[str]:
    """Spell a text as masked runs may hold it. It is posted so that the real value is in no URL."""
    return store.masked_spellings(body.text)


def erase(store: SqlStore, body: EraseRequest, caller: str) -> Erased:
    """Delete a user's or a conversation's traces for good, with their reruns, or count them."""
    return _privacy(store).erase(body, caller)


OPERATIONS = (
    Operation("GET", "/masks", "admin", list_masks),
    Operation("POST", "/masks", "admin", set_mask),
    Operation("DELETE", "/masks/{name:path}", "admin", remove_mask),
    Operation("POST", "/maskings", "admin", apply_masks),
    Operation("POST", "/stand-ins", "read", get_stand_ins),
    Operation("POST", "/erasures", "admin", erase),
)
