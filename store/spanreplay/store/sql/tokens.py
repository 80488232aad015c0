"""The table of access tokens."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import Connection, select

from spanreplay.errors import UsageError
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import from_microseconds
from spanreplay.store.tables import tokens
from spanreplay.store.tokens import SCOPES, SECRET, Token, hash_of, parse_scopes

_NAME = re.compile(r"\w[\w .@:/+-]{0,99}")
_NAMES_LOCK = bytes(16)  # no trace has this id


def create_token(
    database: Database, name: str, scopes: Iterable[str], lifetime: timedelta | None = None
) -> tuple[Token, str]:
    if not _NAME.fullmatch(name) or SECRET.search(name):
        raise UsageError("A token's name is up to 100 letters, digits, spaces and _ . @ : / + -, such as ci-suites.")
    token_id, now = secrets.token_hex(6), _now()
    secret = f"srt_{token_id}_{secrets.token_hex(24)}"
    row = {
        "token_id": token_id,
        "name": name,
        "secret_hash": hash_of(secret),
        "scopes": " ".join(parse_scopes(scopes)),
        "created_us": now,
        "expires_us": None if lifetime is None else now + lifetime // timedelta(microseconds=1),
    }
    with database.writing([_NAMES_LOCK]) as connection:
        if any(token.name == name and token.state == "active" for token in _all(connection).values()):
            raise UsageError(f"An active token is named {name!r} already. Revoke it, or choose another name.")
        connection.execute(tokens.insert().values(row))
        return _all(connection)[hash_of(secret)], secret


def tokens_by_hash(database: Database) -> dict[bytes, Token]:
    with database.reading() as connection:
        return _all(connection)


def revoke_token(database: Database, reference: str) -> Token:
    if whole := SECRET.search(reference):
        reference = whole["id"]
    with database.writing([_NAMES_LOCK]) as connection:
        found = {key: token for key, token in _all(connection).items() if reference in (token.id, token.name)}
        if not found:  # not quoted: it may be a mistyped secret
            raise UsageError("No token has that id or name. `spanreplay token list` shows them.")
        key = max(found, key=lambda key: (found[key].id == reference, found[key].created_at))
        unrevoked = tokens.update().where(tokens.c.secret_hash == key, tokens.c.revoked_us.is_(None))
        connection.execute(unrevoked.values(revoked_us=_now()))
        return _all(connection)[key]


def _all(connection: Connection) -> dict[bytes, Token]:
    return {
        row.secret_hash: Token(
            id=row.token_id,
            name=row.name,
            scopes=tuple(scope for scope in SCOPES if scope in row.scopes.split()),
            created_at=from_microseconds(row.created_us),
            expires_at=None if row.expires_us is None else from_microseconds(row.expires_us),
            revoked_at=None if row.revoked_us is None else from_microseconds(row.revoked_us),
        )
        for row in connection.execute(select(tokens).order_by(tokens.c.created_us, tokens.c.token_id))
    }


def _now() -> int:
    return time.time_ns() // 1000
