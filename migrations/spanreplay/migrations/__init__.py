"""The store's Alembic revisions. Importing this does not load Alembic, which a current store never needs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection

VERSION_TABLE = "spanreplay_version"
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007")  # oldest first; one for each file in versions/

_alembic_in_use = threading.Lock()  # it keeps the running migration in module globals


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Migrate inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "spanreplay.migrations:")
    with _alembic_in_use:
        command.upgrade(config, revision)
