"""Access tokens. The store keeps a hash of each, so neither the database nor a backup of it opens the service."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from spanreplay.errors import UsageError

Scope: TypeAlias = Literal["ingest", "read", "write", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

# The id is not secret: it names the token in lists and logs. The prefix lets secret scanners find a leaked one.
SECRET = re.compile(r"srt_(?P<id>[0-9a-f]{12})_[0-9a-f]{48}")


class Token(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    scopes: tuple[Scope, ...]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None

    @property
    def state(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= datetime.now(UTC) else "active"

    def allows(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes


def hash_of(secret: str) -> bytes:
    """Hash a secret. A fast hash is enough for 192 random bits, and lets every request be checked."""
    return hashlib.sha256(secret.encode()).digest()


def parse_scopes(texts: Iterable[str]) -> tuple[Scope, ...]:
    """Parse scope names. Each text may hold several, with commas between them."""
    named = {name for text in texts for name in re.findall(r"[^,\s]+", text.lower())}
    if not named or not named.issubset(SCOPES):
        fault = f"{min(named.difference(SCOPES))!r} is not a scope" if named else "A token needs a scope"
        raise UsageError(f"{fault}. Give --scope with one or more of {', '.join(SCOPES)}.")
    return tuple(scope for scope in SCOPES if scope in named)
