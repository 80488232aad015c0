"""`db distribute`. What a distributed store then does is tested with every other store, through `store_location`."""

import pytest
from sqlalchemy import make_url

from spanreplay.store import open_store, tables
from spanreplay.store.admin.layout import distribute
from spanreplay.store.backends import citus
from tests.support.databases import run_sql
from tests.support.exports import span, span_request
from tests.support.filled import assert_traces_are_as_sent, contents, fill
from tests.support.stores import connected

SHARDED = sorted(table.name for table in tables.PER_TRACE_TABLES)


def test_a_store_that_is_not_on_citus_is_told_the_way_there(cli, sqlite_location, postgres_location):
    fill(sqlite_location)

    for location, advice in {sqlite_location: "db restore", postgres_location: "CREATE EXTENSION citus"}.items():
        done = cli("db", "distribute", "--store", location)
        assert (done.status, advice in done.err) == (2, True)


def test_an_empty_database_on_citus_is_sharded_once(cli, coordinator_location):
    done = cli("db", "distribute", "--shards", 6, "--store", coordinator_location, "--json").json

    assert (done["shards"], sorted(done["newly_distributed"])) == (6, SHARDED)
    assert "already distributed, in 6 shards" in cli("db", "distribute", "--store", coordinator_location).out
    assert cli("db", "stats", "--store", coordinator_location, "--json").json["shards"] == 6
    refused = cli("db", "distribute", "--shards", 8, "--store", coordinator_location)
    assert refused.status == 2

    run_sql(coordinator_location, refused.err.partition("on the coordinator: ")[2])
    assert distribute(coordinator_location).shards == 8


def test_a_filled_store_on_citus_is_spread_over_the_workers_and_stays_in_use(coordinator_location):
    fill(coordinator_location)
    with open_store(coordinator_location) as store:
        store.write(span_request(*(span(trace) for trace in range(100, 200))))
        before = contents(coordinator_location)

        nodes = distribute(coordinator_location, shards=4).nodes

        assert contents(coordinator_location) == before
        assert_traces_are_as_sent(store)
        assert store.write(span_request(span(100, 1), span(100, 2))).stored == 1

    ours = "logicalrelid::text = ANY('{" + ",".join(SHARDED) + "}')"
    [(groups,)] = run_sql(
        coordinator_location, f"SELECT count(DISTINCT colocationid) FROM pg_dist_partition WHERE {ours}"
    )
    shards = "run_command_on_placements('spanreplay_traces', 'SELECT count(*) FROM %s')"
    holders = run_sql(coordinator_location, f"SELECT DISTINCT nodename, nodeport FROM {shards} WHERE result <> '0'")
    assert (groups, len(holders)) == (1, nodes)
    assert nodes >= 2
    left_behind = run_sql(
        coordinator_location, f"SELECT sum(pg_relation_size(logicalrelid)) FROM pg_dist_partition WHERE {ours}"
    )
    assert left_behind == [(0,)]


def test_an_interrupted_distribution_on_citus_leaves_the_store_as_it_was(coordinator_location, monkeypatch):
    fill(coordinator_location)
    before, shard_tables = contents(coordinator_location), citus.shard_tables

    def interrupt(*args):
        shard_tables(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(citus, "shard_tables", interrupt)
    with pytest.raises(KeyboardInterrupt):
        distribute(coordinator_location, shards=4)

    with connected(coordinator_location) as connection:
        assert citus.shard_count(connection) == 0
    assert contents(coordinator_location) == before


def test_a_citus_worker_is_not_taken_for_the_store(cli, citus_location):
    [(host, port)] = run_sql(citus_location, "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid > 0 LIMIT 1")
    worker = make_url(citus_location).set(host=host, port=port).render_as_string(hide_password=False)

    for command in (["list"], ["db", "distribute"], ["db", "verify"]):
        done = cli(*command, "--store", worker)
        assert (done.status, "Name the coordinator" in done.err) == (2, True)
