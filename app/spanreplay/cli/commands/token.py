"""`spanreplay token` and its commands."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import DatabaseOption, JsonOption
from spanreplay.cli.output import print_json
from spanreplay.errors import UsageError
from spanreplay.text.inert import inert, tell

if TYPE_CHECKING:
    from spanreplay.store.sql.store import SqlStore
    from spanreplay.store.tokens import Token

app = typer.Typer()
group = typer.Typer(help="Make, list and revoke the tokens that `serve` asks for.", no_args_is_help=True)
app.add_typer(group, name="token")


@group.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what will hold it, such as support-agent.")],
    scopes: Annotated[
        list[str] | None,
        typer.Option("--scope", metavar="SCOPE", help="ingest, read, write or admin. Repeat it, or use commas."),
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", show_default="never", help="How long it lasts, such as 90d.")
    ] = None,
    store: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. From the first one on, the service asks every caller for a token."""
    from spanreplay.text.units import parse_duration

    lifetime = None if expires is None else parse_duration(expires)
    if lifetime is not None and not lifetime:
        raise UsageError(f"--expires {expires} would end the token at once. Leave it out for one that never expires.")
    with _own_store(store) as opened:
        token, secret = opened.create_token(name, scopes or (), lifetime)
    if as_json:
        print_json(_json(token) | {"token": secret})
    else:
        print(secret)
        tell(f"This is {token.name} ({', '.join(token.scopes)}), for the store {opened.location}.")
        tell("Keep it now: it cannot be shown again.")


@group.command("list")
def list_(store: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """List tokens, oldest first."""

    with _own_store(store, create=not store) as opened:
        tokens = list(opened.tokens_by_hash().values())
    if as_json:
        print_json(list(map(_json, tokens)))
    elif not tokens:
        print("No tokens. Make one with: spanreplay token create NAME --scope ingest")
    else:
        rows = [("ID", "NAME", "SCOPES", "STATE", "CREATED", "EXPIRES")]
        rows += [(t.id, t.name, ",".join(t.scopes), t.state, _when(t.created_at), _when(t.expires_at)) for t in tokens]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print(inert("  ".join(map(str.ljust, row, widths)).rstrip()))


@group.command()
def revoke(
    reference: Annotated[str, typer.Argument(metavar="TOKEN", help="Its name, its id, or the token itself.")],
    store: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Revoke a token. Running services refuse it within a second."""

    with _own_store(store, create=False) as opened:
        token = opened.revoke_token(reference.strip())
    if as_json:
        print_json(_json(token))
    else:
        print(inert(f"Revoked {token.name} ({token.id})."))


@contextmanager
def _own_store(location: str | None, *, create: bool = True) -> Iterator[SqlStore]:
    from spanreplay.store.location import database_at
    from spanreplay.store.sql.store import SqlStore

    with SqlStore(database_at(location, create=create)) as store:
        yield store


def _json(token: Token) -> dict[str, object]:
    from msgspec.structs import asdict

    return asdict(token) | {"state": token.state}


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "never"
