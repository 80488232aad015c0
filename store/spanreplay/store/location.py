"""Opening the store that a path or URL names."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from spanreplay.errors import UsageError
from spanreplay.store.interface import Store

if TYPE_CHECKING:
    from spanreplay.store.backends.database import Database

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]+)(\+\w+)?://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
# Taken for a file name, one of these would put a password on the disk and the screen.
_MISSPELT_URL = re.compile(r"^(jdbc:)?postgres(ql)?(\+\w+)?:|(^|[\s;])(host|dbname|password)\s*=", re.IGNORECASE)
_FORMS = "Give a file path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE."


def open_store(location: str | Path | None = None, *, token: str | None = None) -> Store:
    """Open the store at a path or URL, creating or upgrading it when needed.

    With no location it is `SPANREPLAY_STORE`, or else a file in the user's data folder. A service's URL is opened
    with `token`, or else with `SPANREPLAY_TOKEN`.
    """
    if re.match("https?://", _named(location), re.IGNORECASE):
        from spanreplay.store.remote.client import RemoteStore

        return RemoteStore(_named(location), token)
    from spanreplay.store.sql.store import SqlStore

    return SqlStore(database_at(location))


def database_at(location: str | Path | None = None, *, create: bool = True) -> Database:
    """The database that a location names, with its schema not yet looked at. `create` makes a missing file."""
    text = _named(location)
    url = _URL.fullmatch(text)
    if url is None:
        if _MISSPELT_URL.search(text):
            raise UsageError(f"The store's location is neither a path nor a URL. {_FORMS}")
        return _file(text or _default_path(), create)
    match url["scheme"].lower():
        case "sqlite":
            return _file(url["rest"].removeprefix("/"), create)
        case "postgresql" | "postgres":
            from spanreplay.store.backends.postgres import PostgresDatabase

            return PostgresDatabase(url["rest"])
        case "http" | "https":
            raise UsageError(f"This works on the database itself, not through a service. {_FORMS}")
        case scheme:
            raise UsageError(f"A {scheme}:// URL cannot be a store. {_FORMS}")


def _named(location: str | Path | None) -> str:
    return str(location or "").strip() or os.environ.get("SPANREPLAY_STORE", "").strip()


def _default_path() -> str:
    from platformdirs import user_data_path

    return str(user_data_path("spanreplay", appauthor=False) / "traces.db")


def _file(path: str, create: bool) -> Database:
    from spanreplay.store.backends.sqlite import SqliteDatabase

    if path in ("", ":memory:"):
        raise UsageError(f"A store in memory would lose what it acknowledges. {_FORMS}")
    try:
        file = Path(path).expanduser().resolve()
        if not (create or os.path.lexists(file)):
            raise UsageError(f"There is no store at {file}. Check the path.")
        return SqliteDatabase(file)
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"{path!r} cannot be the path of a store: {error}") from None
