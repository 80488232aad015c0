"""Looking into a store, and leaning on it, as its tests need to."""

import random
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import inspect, select

from spanreplay.migrations import VERSION_TABLE
from spanreplay.store import Digest, tables
from spanreplay.store.backends.database import StoreBusyError
from spanreplay.store.backends.search import is_search_table
from spanreplay.store.interface import Digester, IndexEntry, Passage, TraceFilter
from spanreplay.store.location import database_at

NOW = timedelta(0)  # as `quiet`: every trace is
ROOT = Path(__file__).parents[2]


def describe(trace):
    """A digest that the first span's attributes spell out. The attribute `text` is a tool's result."""
    fields = dict(trace.spans[0].attributes if trace.spans else {})
    texts = [Passage(fields.pop("text"), "result")] if "text" in fields else []
    return IndexEntry(Digest(step_count=len(trace.spans) + len(trace.logs), **fields), texts)


PLAIN = Digester(1, lambda trace: IndexEntry(Digest(step_count=len(trace.spans))))
SPELT_OUT = Digester(1, describe)


def noise(seed, size):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


def listed(store, digester=SPELT_OUT, **wanted):
    return [int(found.trace_id, 16) for found in store.find(TraceFilter(**wanted), digester)]


def rows(store, table):
    with store.database.reading() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


def alter(store, statement):
    with store.database.writing() as connection:
        connection.execute(statement)


@contextmanager
def connected(location):
    """A transaction on the database as it is, with no store created or upgraded."""
    with closing(database_at(location)) as database, database.writing() as connection:
        yield connection


def assert_schema_is_as_defined(location):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    with connected(location) as connection:
        shared = {"include_name": lambda name, kind, _: kind != "table" or not is_search_table(name)}
        options = {"version_table": VERSION_TABLE, "compare_type": True}
        context = MigrationContext.configure(connection, opts=options | shared)
        assert compare_metadata(context, tables.metadata) == []
        inspector = inspect(connection)
        for table in tables.metadata.tables.values():  # what Alembic does not compare
            assert inspector.get_pk_constraint(table.name)["constrained_columns"] == table.primary_key.columns.keys()
            if connection.dialect.name == "sqlite":
                assert inspector.get_table_options(table.name) == dict(table.dialect_kwargs)


def index_all(store):
    """Returns how many traces awaited it."""
    return sum(iter(lambda: store.digest_quiet(SPELT_OUT, quiet=NOW), 0))


def compact_all(store):
    while store.compact_quiet(quiet=NOW):
        pass


def retried(call, *args, **options):
    """Try again while the store is busy, as an OTLP client does. Any other fault is raised."""
    while True:
        with suppress(StoreBusyError):
            return call(*args, **options)


@contextmanager
def lock_held(store, *traces):
    """Another thread is in the middle of a write to these traces."""
    held, release = threading.Event(), threading.Event()

    def hold():
        with store.database.writing([trace.to_bytes(16) for trace in traces]):
            held.set()
            release.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert held.wait(60)
        yield
    finally:
        release.set()
        thread.join()


def start_python(program, *args):
    command = [sys.executable, "-c", program, *args]
    return subprocess.Popen(command, cwd=ROOT, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_python(program, *args):
    with start_python(program, *args) as process:
        out = process.communicate(timeout=120)[0]
    return process.returncode, out
