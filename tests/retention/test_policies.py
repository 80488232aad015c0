import pytest
from msgspec import json
from sqlalchemy import update

from spanreplay.errors import UsageError
from spanreplay.retention import Policy, Retention, Sweep, parse_policy
from spanreplay.store import Digest, tables
from spanreplay.store.interface import Digester, IndexEntry
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import SPELT_OUT, alter, listed


def tallies(sweep):
    return {(each.policy, each.reason): each.traces for each in sweep.policies}


def test_with_no_policy_nothing_is_deleted(archive):
    archive.add(1, age=9000)

    assert archive.sweep().traces == 0


def test_policies_are_kept_replaced_whole_and_removed(archive):
    retention = archive.retention
    archive.policy("a", keep="2 weeks", agent="x")
    archive.policy("b", keep="forever", keep_latest=3, max_size="1.5 GB", service="n\0ul", status="ok")
    archive.policy("a", keep="250ms", reruns=True)

    first, second = retention.policies()
    assert first == Policy(name="a", keep_seconds=0.25, reruns=True)
    assert (second.scope, second.terms) == (
        "healthy traces from service n\ufffdul",
        "keep forever; protect the newest 3 healthy runs of each agent; at most 1.5 GB",
    )
    assert retention.remove_policy("a") == first
    with pytest.raises(UsageError, match=r"No policy is named 'a'\. The store has: b"):
        retention.remove_policy("a")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("p", {"agent": "x"}, "needs --keep"),
        ("p", {"keep": "30"}, "no unit"),
        ("p", {"keep": "6m"}, "minutes or months"),
        ("p", {"keep": "0d"}, "nothing or no limit"),
        ("p", {"keep": "-3d"}, "not a duration"),
        ("p", {"max_size": "20G"}, "1,000s or 1,024s"),
        ("p", {"max_size": "0GB"}, "above zero"),
        ("p", {"keep_latest": 0}, "from 1 up"),
        ("p", {"keep_latest": 2**63}, "from 1 up"),
        ("p", {"keep_latest": 1, "reruns": True}, "healthy original"),
        ("p", {"keep": "1d", "agent": ""}, "--agent is empty"),
        ("p", {"keep": "1d", "status": "failed"}, "ok or error"),
        ("", {"keep": "1d"}, "cannot name"),
        ("a\x1b[2J", {"keep": "1d"}, "cannot name"),
    ],
)
def test_a_doubtful_policy_is_refused(name, options, cause):
    with pytest.raises(UsageError, match=cause):
        parse_policy(name, **options)


def test_the_longest_narrowed_policy_decides_and_the_default_takes_the_rest(archive):
    archive.policy(keep="30d")
    archive.policy("errors", keep="90d", status="error")
    archive.policy("staging", keep="2d", service="staging")
    archive.policy("reruns", keep="7d", reruns=True)
    archive.policy("legal", keep="forever", agent="lawyer")
    archive.add(1, age=29)
    archive.add(2, age=31)
    archive.add(3, age=89, failed=True)
    archive.add(4, age=91, failed=True)
    archive.add(5, age=3, service="staging")
    archive.add(6, age=89, service="staging", failed=True)
    archive.add(7, age=8, rerun_of=1)
    archive.add(8, age=6, rerun_of=1, service="staging")
    archive.add(9, age=9000, agent="lawyer", failed=True)

    sweep = archive.sweep()
    assert archive.stored == {1, 3, 6, 8, 9}
    assert tallies(sweep) == {(name, "age"): 1 for name in ("default", "errors", "staging", "reruns")}
    assert json.decode(json.encode(sweep), type=Sweep) == sweep


def test_what_no_policy_covers_is_kept(archive):
    archive.policy("healthy", keep="1d", status="ok")
    archive.policy("baseline", keep_latest=1, status="ok")
    archive.add(1, 2, age=5)
    archive.add(3, age=5, failed=True)

    archive.sweep()
    assert archive.stored == {2, 3}


def test_age_runs_from_the_last_arrival_whatever_the_spans_say(archive):
    archive.policy(keep="1d")
    archive.add(1, start=3000)
    archive.add(2, age=2, start=-3000)
    archive.add(3, 4, age=2)
    archive.store.write(span_request(span(3, 2), span(4)))  # a late span, and a resent one

    archive.sweep()
    assert archive.stored == {1, 3, 4}


def test_nothing_is_swept_on_a_stale_digest(archive):
    archive.policy("healthy", keep="1d", status="ok")
    archive.add(1, 2, 3)
    assert len(listed(archive.store, status="ok")) == 3
    archive.store.write(span_request(span(1, 2, start=-1, attributes={"failed": True})))
    archive.set_age(2, 1, 2, 3)
    better = Digester(
        2, lambda trace: IndexEntry(Digest(failed=trace.trace_id == hex_id(2) or SPELT_OUT.digest(trace).digest.failed))
    )

    assert archive.retention.preview().first_trace_ids == (hex_id(2), hex_id(3))
    Retention(archive.store, better).sweep()
    assert archive.stored == {1, 2}


def test_an_unreadable_trace_gets_the_longest_time_it_might_be_owed(archive):
    archive.policy("healthy", keep="1d", status="ok")
    archive.policy("errors", keep="90d", status="error")
    archive.add(1, age=89)
    archive.add(2, age=91)
    alter(archive.store, update(tables.chunks).values(data=b"rot"))

    assert archive.sweep().traces == 0
    archive.policy(keep="30d")
    archive.sweep()
    assert archive.stored == {1}
    assert "cannot be read" in " ".join(archive.explain(1).reasons)


def test_a_size_limit_evicts_the_oldest_unprotected_and_no_more(archive):
    archive.add(*range(1, 11), age=1, size=10_000)
    archive.add(11, rerun_of=2)
    archive.pin(1)
    archive.policy(max_size="75kB")

    assert [trace for trace in range(1, 12) if archive.explain(trace).due] == [3, 4, 5, 6]
    sweep = archive.sweep()
    assert archive.stored == {1, 2, 7, 8, 9, 10, 11}
    assert (tallies(sweep), sweep.warnings) == ({("default", "size"): 4}, ())
    assert 65_000 < archive.retention.usage().bytes <= 75_000
    assert archive.sweep().traces == 0


def test_age_and_narrowed_limits_count_towards_a_wider_limit(archive):
    archive.add(1, 2, age=40, size=10_000)
    archive.add(3, 4, age=3, size=10_000)
    archive.add(5, 6, 7, age=2, size=10_000, agent="chatty")
    archive.policy(keep="30d", max_size="36kB")
    archive.policy("noise", max_size="15kB", agent="chatty")

    assert tallies(archive.sweep()) == {("default", "age"): 2, ("noise", "size"): 2}
    assert archive.stored == {3, 4, 7}


def test_it_warns_when_protected_traces_alone_pass_the_limit(archive):
    archive.add(1, 2, 3, age=1, size=10_000)
    archive.pin(1)
    archive.policy(max_size="15kB", keep_latest=1)

    [warning] = archive.sweep().warnings
    assert archive.stored == {1, 3}
    assert "Protected traces alone take 23" in warning
    assert "allows 15 kB" in warning


def test_usage_is_told_by_agent_and_by_age(archive):
    archive.add(1, 2, age=0.5, size=10_000)
    archive.add(3, age=8, agent="other")
    archive.add(4, age=100, agent="other")
    listed(archive.store)

    usage = archive.retention.usage()
    assert [(share.label, share.traces) for share in usage.by_agent] == [("clerk", 2), ("other", 2)]
    assert [share.traces for share in usage.by_age] == [2, 0, 1, 0, 1]
    assert usage.bytes == sum(archive.explain(trace).bytes for trace in range(1, 5))
