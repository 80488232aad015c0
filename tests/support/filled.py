"""A small store with something in every table that outlives a process. The frozen stores were filled by this."""

from contextlib import closing
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import MetaData, insert, select

from spanreplay.migrations import VERSION_TABLE
from spanreplay.redaction.rules import MaskRule
from spanreplay.store import open_store, tables
from spanreplay.store.backends.search import is_search_table
from spanreplay.store.experiments import ExperimentEntry, ExperimentStart, ExperimentUpdate, Spending
from spanreplay.store.interface import Digester
from spanreplay.store.location import database_at
from spanreplay.store.sql.masks import put_rule
from spanreplay.store.tools import IndexedCall, ToolSetting
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.stores import NOW, SPELT_OUT, alter

ORIGINAL, RERUN, GRANDCHILD, ORPHAN, PINNED = 1, 2, 3, 4, 5
NEVER_SENT = 99

SPANS = {
    ORIGINAL: [
        span_request(span(ORIGINAL, attributes={"agent": "support", "cost": 0.25, "input_preview": "Refund\0é"})),
        span_request(span(ORIGINAL, 2, name="a\0b", parent=1, attributes={"nan": float("nan"), "raw": b"\xff"})),
    ],
    RERUN: [span_request(span(RERUN, start=1, rerun_of=ORIGINAL))],
    GRANDCHILD: [span_request(span(GRANDCHILD, start=2, rerun_of=RERUN))],
    ORPHAN: [span_request(span(ORPHAN, start=3, rerun_of=NEVER_SENT))],
    PINNED: [span_request(span(PINNED, start=4, attributes={"failed": True}), service="billing")],
}
LOGS = {ORIGINAL: log_request(log_record(ORIGINAL, "asked"), log_record(ORIGINAL, "answered"))}
SETTING = ToolSetting(pattern="get_*", read_only=True, ignore=("note",), agent="support")
MASK_RULE = MaskRule(name="personal", detect=("email",), patterns=(r"A-\d+",), attributes=("user.id",), service="shop")
POLICY = {"name": "default", "keep_us": 30 * 86_400 * 10**6, "max_bytes": 20 * 10**9, "reruns": False}


def _with_a_call(trace):
    call = IndexedCall(step=1, agent="support", tool="charge", key=1, result_key=2, failed=False)
    return replace(SPELT_OUT.digest(trace), calls=[call])


def add_experiment(store, trace, name="move"):
    store.experiments.begin(name, ExperimentStart(kind="change", definition={"repeat": 1}, holder="test"))
    entry = ExperimentEntry(trace_id=hex_id(trace), key="item", facts={"place": 0}, quotes={"reason": "Refund\0é"})
    update = ExperimentUpdate(holder="test", entries=(entry,), item_count=1, spending=Spending(calls=2, spent=0.25))
    store.experiments.save(name, update)


def fill(location):
    """Returns the secret of the store's token."""
    with open_store(location) as store:
        for request in (*(each for sent in SPANS.values() for each in sent), *LOGS.values()):
            store.write(request)
        store.write(log_request(log_record(None, "of no trace")))
        store.digest_quiet(Digester(SPELT_OUT.version, _with_a_call), quiet=NOW)
        store.set_tool_setting(SETTING)
        put_rule(store.database, MASK_RULE)
        store.pin(hex_id(PINNED), "charged twice")
        add_experiment(store, ORIGINAL)
        store.live_charges.add(0.25, timedelta(days=30))
        alter(store, insert(tables.policies).values(POLICY))
        return store.create_token("collector", ["ingest"])[1]


def assert_traces_are_as_sent(store):
    for number, requests in SPANS.items():
        trace = store.load(hex_id(number))
        assert trace.span_data.SerializeToString() == b"".join(each.SerializeToString() for each in requests)
        assert trace.log_data.SerializeToString() == (LOGS[number].SerializeToString() if number in LOGS else b"")
    assert [store.children(hex_id(parent)) for parent in (ORIGINAL, RERUN)] == [[hex_id(RERUN)], [hex_id(GRANDCHILD)]]
    assert store.summary(hex_id(ORPHAN)).parent_trace_id == hex_id(NEVER_SENT)
    assert store.summary(hex_id(ORIGINAL)).digest.input_preview == "Refund\0é"


def contents(location, schema=tables.metadata):
    """Every row of the tables in `schema` that have any, without upgrading the store."""
    with closing(database_at(location, create=False)) as database, database.reading() as connection:
        found = {
            name: [tuple(row) for row in connection.execute(select(table).order_by(*table.primary_key))]
            for name, table in schema.tables.items()
        }
    return {name: rows for name, rows in found.items() if rows}


def as_copied(location, schema=tables.metadata):
    """What a copy holds: every row, with the indexed traces marked to be indexed again."""
    found = contents(location, schema)
    found[tables.traces.name] = [(*row[:-1], min(row[-1], tables.NOT_SEARCHABLE)) for row in found[tables.traces.name]]
    return found


def schema_of(location):
    schema = MetaData()
    with closing(database_at(location, create=False)) as database, database.reading() as connection:
        schema.reflect(connection, only=lambda name, _: name != VERSION_TABLE and not is_search_table(name))
    return schema
