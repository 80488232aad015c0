"""`spanreplay db` and its commands."""

from typing import Annotated

import typer

from spanreplay.cli.options import DatabaseOption, JsonOption, Status
from spanreplay.cli.output import print_json

app = typer.Typer()
db = typer.Typer(help="Upgrade, measure, back up, check, move or shard a store.", no_args_is_help=True)
app.add_typer(db, name="db")


@db.command()
def upgrade(store: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """Create the store, or bring it to this version's schema."""
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin.layout import upgrade_store

    (print_json if as_json else view.print_upgraded)(upgrade_store(store))


@db.command()
def stats(store: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """Show what the store holds and the disk it takes."""
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin.stats import measure

    (print_json if as_json else view.print_stats)(measure(store))


@db.command()
def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Where to write the backup.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE, once the new backup is whole.")] = False,
    store: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the store as of one moment into a SQLite file.

    Ingest carries on meanwhile. The file opens as a store, whichever database it was taken from.
    """
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin.backup import back_up

    with view.progress("Backing up") as progress:
        copied = back_up(store, file, overwrite=force, progress=progress)
    (print_json if as_json else view.print_copied)(copied)


@db.command()
def restore(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A backup, or the file or URL of another store.")],
    store: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill an empty store from a backup or another store.

    This is also how to move from SQLite to PostgreSQL. Pins, policies, tokens, lineage and arrival times are kept,
    and SOURCE is not changed.
    """
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin import backup as copying

    with view.progress("Copying") as progress:
        copied = copying.restore(source, store, progress=progress)
    (print_json if as_json else view.print_copied)(copied)


@db.command()
def verify(store: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """Read every trace, and name any damage.

    Nothing is changed, and ingest carries on meanwhile. The status is 1 if anything is wrong.
    """
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin import verify as verifying

    with view.progress("Checking") as progress:
        verified = verifying.verify(store, progress=progress)
    (print_json if as_json else view.print_verified)(verified)
    if not verified.ok:
        raise typer.Exit(Status.DIFFERS)


@db.command()
def distribute(
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=64_000, metavar="N", show_default="citus.shard_count", help="Shards for each table."),
    ] = None,
    store: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Shard the store by trace id across a Citus cluster.

    Give the coordinator's URL as the store. It may be empty or filled; writers are turned away while rows are moved.
    """
    from spanreplay.cli.views import db as view
    from spanreplay.store.admin import layout

    (print_json if as_json else view.print_distributed)(layout.distribute(store, shards))
