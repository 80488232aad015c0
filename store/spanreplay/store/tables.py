"""The schema. A change here needs a revision in `spanreplay.migrations`.

In `PER_TRACE_TABLES` every key begins with `trace_id` and no query relates two traces, so that Citus can shard by that
column. The others are small, stay on its coordinator, and are never joined to those. Names have a prefix because other
tracing tools, which may share the database, also call their tables `traces` and `spans`.

The tables of the search index differ between databases, and belong to the backends.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)

NO_DIGEST = -1
NOT_SEARCHABLE = 0  # a copied trace: it has its digest, but the search index is never copied

metadata = MetaData()

traces = Table(
    "spanreplay_traces",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("service", Text),  # of the span that started first
    Column("start_ns", BigInteger),  # null until a span that has a time arrives
    Column("end_ns", BigInteger),
    Column("listed_us", BigInteger),  # the start, as finely as a page's cursor holds it; null while there is no span
    Column("arrived_ns", BigInteger, nullable=False),  # grows with every write, so it also tells that one happened
    Column("span_count", BigInteger, nullable=False),
    Column("log_count", BigInteger, nullable=False),
    Column("stored_bytes", BigInteger, nullable=False),
    Column("parent_trace_id", LargeBinary),
    Column("untraced", Boolean, nullable=False),  # not a trace: it holds log records that came without one
    Column("fragmented", Boolean, nullable=False),  # compaction has work here
    Column("digest_version", Integer, nullable=False),  # of the digester that has seen all of it, or NO_DIGEST
    Index("spanreplay_traces_listed", "listed_us", "trace_id"),
    Index("spanreplay_traces_arrived", "arrived_ns"),
    Index("spanreplay_traces_fragmented", "fragmented"),
    Index("spanreplay_traces_digest_version", "digest_version", "listed_us"),
)

spans = Table(
    "spanreplay_spans",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("span_id", LargeBinary, primary_key=True),
    Column("parent_span_id", LargeBinary),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),  # agent, llm, tool or other
    Column("start_ns", BigInteger, nullable=False),
    Column("end_ns", BigInteger, nullable=False),
    Column("status", SmallInteger, nullable=False),  # 0 unset, 1 ok, 2 error
    sqlite_with_rowid=False,
)

log_keys = Table(
    "spanreplay_log_keys",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("content_key", LargeBinary, primary_key=True),
    sqlite_with_rowid=False,
)

chunks = Table(
    "spanreplay_chunks",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("signal", SmallInteger, primary_key=True),
    Column("first_item", BigInteger, primary_key=True),  # how many of the signal's items arrived before this chunk
    Column("item_count", Integer, nullable=False),
    Column("codec", SmallInteger, nullable=False),
    Column("raw_bytes", BigInteger, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

reruns = Table(
    "spanreplay_reruns",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),  # the parent, which may not have arrived
    Column("child_trace_id", LargeBinary, primary_key=True),
    Column("start_ns", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

digests = Table(
    "spanreplay_digests",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("agent", Text),
    Column("model", Text),
    Column("failed", Boolean, nullable=False),
    Column("step_count", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost", Double),
    Column("recorded", Boolean, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("previews", LargeBinary, nullable=False),  # and the rest of `Packed`, compressed like all content
    Column("ending", Text, nullable=False),  # finished, unfinished, paused or loop
    Column("agent_guessed", Boolean, nullable=False),
    Column("conversation_id", Text),
    Column("user_id", Text),
    Column("experiment", Text),
)

# The tool calls of original runs.
calls = Table(
    "spanreplay_calls",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("call_key", BigInteger, nullable=False),  # a hash of the service, the tool and the arguments
    Column("result_key", BigInteger),  # a hash of the result, if the trace has one
    Column("listed_us", BigInteger, nullable=False),  # the trace's
    Index("spanreplay_calls_key", "call_key", "listed_us"),
    sqlite_with_rowid=False,
)

pins = Table(
    "spanreplay_pins",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("pinned_us", BigInteger, nullable=False),
    Column("until_us", BigInteger),
)

experiment_entries = Table(
    "spanreplay_experiment_entries",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),  # the original's
    Column("experiment", Text, primary_key=True),
    Column("entry_key", Text, primary_key=True),
    Column("facts", Text, nullable=False),  # JSON
    Column("quotes", Text, nullable=False),  # JSON; all that is text from a run
    Index("spanreplay_experiment_entries_experiment", "experiment", "trace_id", "entry_key"),
)

PER_TRACE_TABLES = (traces, spans, log_keys, chunks, reruns, digests, calls, pins, experiment_entries)

# Deleted traces too large for one transaction: each has no row in `traces`, but still some spans, log keys or chunks.
tombstones = Table(
    "spanreplay_remains",
    metadata,
    Column("deleted_id", LargeBinary, primary_key=True),  # not sharded, since every write reads all of this table
    sqlite_with_rowid=False,
)

policies = Table(
    "spanreplay_policies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("keep_us", BigInteger),
    Column("keep_latest", BigInteger),
    Column("max_bytes", BigInteger),
    Column("service", Text),
    Column("agent", Text),
    Column("status", Text),  # ok or error
    Column("reruns", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

tool_settings = Table(
    "spanreplay_tool_settings",
    metadata,
    Column("pattern", Text, primary_key=True),
    Column("agent", Text, primary_key=True),  # empty for every agent
    Column("read_only", Boolean, nullable=False),
    Column("ignored_fields", Text, nullable=False),  # a JSON array
    sqlite_with_rowid=False,
)

mask_rules = Table(
    "spanreplay_mask_rules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", Text, nullable=False),  # JSON
    sqlite_with_rowid=False,
)

mask_keys = Table(
    "spanreplay_mask_keys",
    metadata,
    Column("key_id", SmallInteger, primary_key=True, autoincrement=False),  # always 1, so that there is only one
    Column("secret", LargeBinary),  # null if the key is kept outside the store
    Column("fingerprint", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

experiments = Table(
    "spanreplay_experiments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("definition", Text, nullable=False),  # JSON
    Column("created_us", BigInteger, nullable=False),
    Column("updated_us", BigInteger, nullable=False),
    Column("holder", Text, nullable=False),  # the one process that may save
    Column("item_count", BigInteger, nullable=False),
    Column("calls", BigInteger, nullable=False),
    Column("spent", Double, nullable=False),
    Column("unpriced_calls", BigInteger, nullable=False),
    Column("conclusion", Text),
    sqlite_with_rowid=False,
)

sweeps = Table(
    "spanreplay_sweeps",
    metadata,
    Column("sweep_id", Text, primary_key=True),
    Column("started_us", BigInteger, nullable=False),
    Column("report", Text, nullable=False),  # JSON
    sqlite_with_rowid=False,
)

leases = Table(
    "spanreplay_leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("process_id", BigInteger, nullable=False),
    Column("expires_us", BigInteger, nullable=False),  # by the database's clock
    sqlite_with_rowid=False,
)

live_charges = Table(
    "spanreplay_live_charges",
    metadata,
    Column("at_us", BigInteger, primary_key=True, autoincrement=False),  # made unique under the table's lock
    Column("dollars", Double, nullable=False),
    sqlite_with_rowid=False,
)

tokens = Table(
    "spanreplay_tokens",
    metadata,
    Column("token_id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("secret_hash", LargeBinary, nullable=False),  # SHA-256
    Column("scopes", Text, nullable=False),  # with spaces between them
    Column("created_us", BigInteger, nullable=False),
    Column("expires_us", BigInteger),
    Column("revoked_us", BigInteger),
    sqlite_with_rowid=False,
)
