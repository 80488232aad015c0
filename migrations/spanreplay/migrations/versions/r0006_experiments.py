"""Experiments, and what each found out about a trace."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "spanreplay_experiments",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("created_us", sa.BigInteger, nullable=False),
        sa.Column("updated_us", sa.BigInteger, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("item_count", sa.BigInteger, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("spent", sa.Double, nullable=False),
        sa.Column("unpriced_calls", sa.BigInteger, nullable=False),
        sa.Column("conclusion", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spanreplay_experiment_entries",
        sa.Column("trace_id", sa.LargeBinary, primary_key=True),
        sa.Column("experiment", sa.Text, primary_key=True),
        sa.Column("entry_key", sa.Text, primary_key=True),
        sa.Column("facts", sa.Text, nullable=False),
        sa.Column("quotes", sa.Text, nullable=False),
    )
    op.create_index(
        "spanreplay_experiment_entries_experiment",
        "spanreplay_experiment_entries",
        ["experiment", "trace_id", "entry_key"],
    )
