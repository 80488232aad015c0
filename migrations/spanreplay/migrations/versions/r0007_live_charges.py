"""What the console's live calls have cost."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "spanreplay_live_charges",
        sa.Column("at_us", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("dollars", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
