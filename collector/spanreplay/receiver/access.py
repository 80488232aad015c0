"""Checking tokens and their scopes. Tokens are checked against a copy in memory, so that a request costs no query."""

from __future__ import annotations

import math
import threading
import time

from starlette.concurrency import run_in_threadpool

from spanreplay.errors import SpanreplayError
from spanreplay.receiver.statuses import ForbiddenError, UnauthenticatedError
from spanreplay.store import StoreUnavailableError
from spanreplay.store.sql.store import SqlStore
from spanreplay.store.tokens import SECRET, Scope, Token, hash_of

FRESH_SECONDS = 1.0  # how long a revoked token may still be taken


def bearer(authorization: str | None) -> str | None:
    """The token in the value of an Authorization header."""
    # OTEL_EXPORTER_OTLP_HEADERS spells the space as %20, and not every SDK decodes it.
    scheme, _, secret = (authorization or "").replace("%20", " ").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


class Access:
    """The token check. It applies once the store has any token, even a revoked one, unless `required` is given."""

    def __init__(self, store: SqlStore, *, required: bool | None = None) -> None:
        self._store = store
        self._required = required
        self._loading = threading.Lock()
        self._tokens: dict[bytes, Token] = {}
        self._loaded_at = -math.inf
        self.reload()

    @property
    def is_open(self) -> bool:
        """Whether requests need no token, as of the last one."""
        return not (self._tokens if self._required is None else self._required)

    @property
    def active_tokens(self) -> int:
        return sum(token.state == "active" for token in self._tokens.values())

    def admit(self, secret: str | None, *scopes: Scope) -> Token | None:
        """Return the token if it has one of the scopes or none is named. Return None if the service is open."""
        if self._must_reload(secret):
            self.reload()
        return self._check(secret, scopes)

    async def admit_async(self, secret: str | None, *scopes: Scope) -> Token | None:
        if self._must_reload(secret):
            await run_in_threadpool(self.reload, time.monotonic())
        return self._check(secret, scopes)

    async def is_open_now(self) -> bool:
        if self.is_open and self._must_reload(None):
            await run_in_threadpool(self.reload, time.monotonic())
        return self.is_open

    def reload(self, asked_at: float | None = None) -> None:
        """Read the tokens again, in one query for all waiting callers. If it fails, the old ones admit nobody."""
        asked_at = asked_at or time.monotonic()
        if not self._loading.acquire(timeout=self._store.lock_timeout):
            raise StoreUnavailableError("the store is too slow to check a token; try again")
        try:
            if self._loaded_at <= asked_at:
                started_at = time.monotonic()
                self._tokens, self._loaded_at = self._store.tokens_by_hash(), started_at
        except SpanreplayError as error:
            # The caller is nobody yet, and the store's own error says where the database is.
            raise StoreUnavailableError("the service cannot reach its store; try again") from error
        finally:
            self._loading.release()

    def _must_reload(self, secret: str | None) -> bool:
        if self._required is False:
            return False
        if time.monotonic() - self._loaded_at > FRESH_SECONDS:
            return True
        # It may have been made a moment ago, and a sender drops the batch that is refused.
        return secret is not None and bool(SECRET.fullmatch(secret)) and hash_of(secret) not in self._tokens

    def _check(self, secret: str | None, scopes: tuple[Scope, ...]) -> Token | None:
        if self.is_open:
            return None
        if not secret:
            raise UnauthenticatedError(
                "this service needs a token: set SPANREPLAY_TOKEN, or send the header `Authorization: Bearer TOKEN`"
            )
        token = self._tokens.get(hash_of(secret)) if SECRET.fullmatch(secret) else None
        if token is None:
            raise UnauthenticatedError("this service does not know the token; `spanreplay token create` makes one")
        if token.state != "active":
            raise UnauthenticatedError(f"the token {token.name!r} is {token.state}; ask for a new one")
        if scopes and not any(map(token.allows, scopes)):
            raise ForbiddenError(
                f"this needs the scope {' or '.join(scopes)}, and the token {token.name!r} has only "
                f"{', '.join(token.scopes)}"
            )
        return token
