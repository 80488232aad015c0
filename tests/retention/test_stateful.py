"""Any order of ingest, rerun, pin and sweep, against a model that works out the whole answer at once."""

import os
from dataclasses import dataclass

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from spanreplay.retention import facts, removal
from spanreplay.store import tables
from tests.support.exports import hex_id
from tests.support.stores import alter, rows

ROUNDS = int(os.environ.get("SPANREPLAY_TEST_ROUNDS", "12"))
AGES = st.sampled_from([0.5, 5, 50])
PICK = st.integers(0, 1000)


@dataclass
class Run:
    age: float
    agent: str
    failed: bool
    parent: int | None
    pinned: bool = False


class Retaining(RuleBasedStateMachine):
    def __init__(self, archive):
        super().__init__()
        self.archive, self.runs, self.count = archive, {}, 0
        for table in (*tables.PER_TRACE_TABLES, tables.policies):
            alter(archive.store, table.delete())

    def add(self, run):
        self.count += 1
        self.runs[self.count] = run
        self.archive.add(self.count, age=run.age, agent=run.agent, failed=run.failed, rerun_of=run.parent)

    def pick(self, number):
        return sorted(self.runs)[number % len(self.runs)]

    def with_ancestors(self, traces):
        found = set()
        for trace in traces:
            while trace in self.runs and trace not in found:
                found.add(trace)
                trace = self.runs[trace].parent
        return found

    def protected(self):
        newest_first = sorted(self.runs.items(), key=lambda item: (item[1].age, -item[0]))
        originals = [(trace, run) for trace, run in newest_first if not run.failed and run.parent is None]
        baselines = ([trace for trace, run in originals if run.agent == agent][: self.latest or 0] for agent in "ab")
        return self.with_ancestors({trace for trace, run in self.runs.items() if run.pinned}.union(*baselines))

    def kept_by_age(self):
        def days(run):
            narrowed = [self.errors] * run.failed + [self.reruns] * (run.parent is not None)
            return max(filter(None, narrowed), default=1)

        return self.with_ancestors(trace for trace, run in self.runs.items() if run.age < days(run))

    def follow(self):
        stored, protected = self.archive.stored, self.protected()
        kept = protected | self.kept_by_age()
        assert protected <= stored <= kept
        assert stored == self.with_ancestors(stored)
        self.runs = {trace: run for trace, run in self.runs.items() if trace in stored}
        return kept

    @initialize(
        latest=st.sampled_from([None, 1, 2]),
        errors=st.sampled_from([None, 10]),
        reruns=st.sampled_from([None, 2, 100]),
        limit=st.sampled_from([None, 3000]),
    )
    def set_policies(self, latest, errors, reruns, limit):
        self.latest, self.errors, self.reruns, self.limit = latest, errors, reruns, limit
        self.archive.policy(keep="1d", keep_latest=latest, max_size=limit and f"{limit}B")
        if errors:
            self.archive.policy("errors", keep=f"{errors}d", status="error")
        if reruns:
            self.archive.policy("reruns", keep=f"{reruns}d", reruns=True)

    @rule(runs=st.lists(st.tuples(AGES, st.sampled_from("ab"), st.booleans()), min_size=1, max_size=3))
    def ingest(self, runs):
        for age, agent, failed in runs:
            self.add(Run(age, agent, failed, None))

    @precondition(lambda self: self.runs)
    @rule(number=PICK, age=AGES, failed=st.booleans())
    def rerun(self, number, age, failed):
        self.add(Run(age, "a", failed, self.pick(number)))

    @rule(age=AGES, ahead=st.integers(1, 3))
    def rerun_before_its_original(self, age, ahead):
        """That one may be a rerun in turn, which closes a circle."""
        self.add(Run(age, "a", False, self.count + 1 + ahead))

    @precondition(lambda self: self.runs)
    @rule(number=PICK)
    def pin_or_unpin(self, number):
        run = self.runs[trace := self.pick(number)]
        (self.archive.store.unpin if run.pinned else self.archive.store.pin)(hex_id(trace))
        run.pinned = not run.pinned

    @precondition(lambda self: self.runs)
    @rule(number=PICK)
    def sweep(self, number):
        asked = self.archive.explain(trace := self.pick(number))
        sweep = self.archive.sweep()
        kept = self.follow()
        assert asked.due == (trace not in self.runs)
        if self.limit is None:
            assert set(self.runs) == kept
        elif sweep.warnings:
            assert set(self.runs) == self.protected()
        else:
            assert self.archive.retention.usage().bytes <= self.limit

    @precondition(lambda self: self.runs)
    @rule(number=PICK, moment=st.integers(0, 8), pinning=st.booleans())
    def sweep_while_a_pin_or_a_pinned_rerun_lands(self, number, moment, pinning):
        moments = iter(range(10**6))

        def meanwhile(_):
            if next(moments) == moment and (stored := sorted(self.archive.stored)):
                trace = stored[number % len(stored)]
                if not pinning:
                    self.add(Run(50, "a", False, trace))
                    trace = self.count
                self.archive.pin(trace)
                self.runs[trace].pinned = True

        self.archive.retention.sweep(meanwhile)
        self.follow()

    @invariant()
    def lineage_is_whole(self):
        edges = {tuple(map(int.from_bytes, row[:2])) for row in rows(self.archive.store, tables.reruns)}
        assert edges == {(run.parent, trace) for trace, run in self.runs.items() if run.parent}


def test_no_protected_trace_is_ever_lost(archive, monkeypatch):
    monkeypatch.setattr(facts, "PAGE", 3)
    monkeypatch.setattr(removal, "BATCH_BYTES", 2000)
    monkeypatch.setattr(removal, "PAUSE_SECONDS", 0)

    # Shrinking a failure would take longer than the test may run, and twenty steps can be read as they are.
    unshrunk = settings(max_examples=ROUNDS, stateful_step_count=20, phases=[Phase.generate])
    run_machine(lambda: Retaining(archive), settings=unshrunk)
