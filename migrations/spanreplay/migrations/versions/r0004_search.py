"""The search index, tool calls, tool settings, and more of each digest. Stored traces are indexed afterwards."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("spanreplay_traces_digest_version", "spanreplay_traces")
    op.create_index("spanreplay_traces_digest_version", "spanreplay_traces", ["digest_version", "listed_us"])
    for column in (
        sa.Column("ending", sa.Text, nullable=False, server_default="finished"),
        sa.Column("agent_guessed", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("conversation_id", sa.Text),
        sa.Column("user_id", sa.Text),
        sa.Column("experiment", sa.Text),
    ):
        op.add_column("spanreplay_digests", column)
    op.create_table(
        "spanreplay_calls",
        sa.Column("trace_id", sa.LargeBinary, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("call_key", sa.BigInteger, nullable=False),
        sa.Column("result_key", sa.BigInteger),
        sa.Column("listed_us", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("spanreplay_calls_key", "spanreplay_calls", ["call_key", "listed_us"])
    op.create_table(
        "spanreplay_tool_settings",
        sa.Column("pattern", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("read_only", sa.Boolean, nullable=False),
        sa.Column("ignored_fields", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    if op.get_bind().dialect.name == "sqlite":
        _search_on_sqlite()
    else:
        _search_on_postgres()


def _search_on_sqlite() -> None:
    """The FTS5 tables are made as documents arrive."""
    op.create_table(
        "spanreplay_search",
        sa.Column("document", sa.Integer, primary_key=True),
        sa.Column("trace_id", sa.LargeBinary),
        sa.Column("listed_us", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("spanreplay_search_trace", "spanreplay_search", ["trace_id"])
    op.create_index(
        "spanreplay_search_dead", "spanreplay_search", ["document"], sqlite_where=sa.text("listed_us IS NULL")
    )
    op.create_table(
        "spanreplay_search_parts",
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("oldest_us", sa.BigInteger, nullable=False),
        sa.Column("newest_us", sa.BigInteger, nullable=False),
    )


def _search_on_postgres() -> None:
    op.create_table(
        "spanreplay_search",
        sa.Column("trace_id", sa.LargeBinary, primary_key=True),
        sa.Column("listed_us", sa.BigInteger, nullable=False),
        sa.Column("terms", postgresql.TSVECTOR, nullable=False),
        sa.Column("overflow", postgresql.ARRAY(sa.Text)),
    )
    op.create_index("spanreplay_search_listed", "spanreplay_search", ["listed_us", "trace_id"])
    op.create_index("spanreplay_search_terms", "spanreplay_search", ["terms"], postgresql_using="gin")
