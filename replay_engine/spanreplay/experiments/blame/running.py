"""Running a blame: make the reruns that the search asks for, and store them as an experiment."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count, takewhile

from msgspec.structs import replace

from spanreplay.checks import Checks
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.experiments.blame import records
from spanreplay.experiments.blame.evidence import Arm, Evidence
from spanreplay.experiments.blame.grading import sample_of, why_not_graded
from spanreplay.experiments.blame.report import BlameReport
from spanreplay.experiments.blame.reporting import OWN_COMMAND, blame_report, option_words
from spanreplay.experiments.blame.search import SearchState, search
from spanreplay.experiments.blame.suspects import Suspects
from spanreplay.experiments.estimate import AnyRunner, Estimate, estimate_rerun
from spanreplay.experiments.ledger import Ledger, with_defaults
from spanreplay.experiments.selection import checksum
from spanreplay.messages.jsontext import JsonObject, dump_json
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import Conversation
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.drivers.choice import choose_driver
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import require_tools, tool_names
from spanreplay.replay.repeat import require_repeatable
from spanreplay.store import Store
from spanreplay.store.experiments import checked_name
from spanreplay.text.counting import counted

_MOST_NOTES = 3
_LONGEST_NOTE = 300

# What a search usually takes, going by the benchmark.
_RERUNS_FROM_THE_START = 18
_RERUNS_A_CANDIDATE = 3
_MOST_SWEPT = 16


class BlameRun:
    """A blame as one process runs it. The constructor checks its arguments, and sends and stores nothing."""

    def __init__(
        self,
        fork: AnyFork,
        store: Store,
        options: OptionKeywords,
        *,
        command: Sequence[str] = (),
        function: Callable[[str], object] | None = None,
        command_timeout: float | None = None,
        command_once: bool = False,
        name: str | None = None,
        jobs: int | None = None,
        tool_modules: Sequence[str] = (),
    ) -> None:
        """`fork` is of the whole run, and may bring stubs and tool code. `tool_modules` says where the code is from."""
        driver = choose_driver(command, command_timeout, function, once=command_once)
        program = " ".join(command) or getattr(function, "__qualname__", None)
        self._fork = dataclasses.replace(fork, store=store)
        self._keywords = with_defaults(options) | {"mode": options.get("mode") or fork.mode or "live"}
        self._options = Options(**self._keywords)
        self._checks = _required_checks(self._options)
        _require_unchanged(fork, self._options)
        self.suspects = Suspects(fork.subject)
        if not driver.own_code:  # a program shows its tools only once it runs
            offered = tool_names(fork.subject.steps) | fork.code.keys()
            require_tools(sorted(self._checks.expect.needed_tools), offered, "this run")
        self._stretches = self.suspects.stretches(own_code=driver.own_code)
        self._candidates = self.suspects.candidate_infos()
        self._option_words = [
            *option_words(self._options, self._checks, fork.changes),
            *(word for module in tool_modules for word in ("--tools", module)),
            *(("--command-once",) if command_once else ()),
            *(("--", OWN_COMMAND) if driver.own_code else ()),
        ]
        definition: JsonObject = {
            "trace_id": self.suspects.turns[0].trace_id,
            "program": checksum(program) if program else None,
            "options": list(self._option_words),
            # Stored reruns name these by position, which another reading of the trace could shift.
            "model_steps": len(self.suspects.calls),
            "candidates": len(self.suspects.candidates),
        }
        self.ledger = Ledger(
            store,
            self._default_name(store, definition) if name is None else checked_name(name),
            kind=records.KIND,
            definition=definition,
            driver=driver,
            options=self._keywords,
            jobs=jobs,
        )
        self._runners: dict[Arm, AnyRunner] = {}
        for stretch in self._stretches:
            require_repeatable(self._runner(Arm(stretch[0])).plans[-1], 2)
        self._evidence = Evidence()
        self._ungraded_reasons: Counter[str] = Counter()
        self._saved = 0
        if self.ledger.goes_on:
            for sample, why in records.load_samples(store, self.ledger.name):
                self._evidence.add(sample)
                self._ungraded_reasons.update([why] if why else [])
                self._saved += 1

    def _default_name(self, store: Store, definition: JsonObject) -> str:
        """Return the name of an unfinished blame, or else a new one, since the model may have changed."""
        trace_id = self.suspects.turns[0].trace_id
        stem = f"blame-{trace_id[:8]}-{checksum(dump_json(definition)) % 0x10000:04x}"
        earlier = {each.name: each for each in store.experiments.find()}
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(
            name
            for name in names
            if name not in earlier or (earlier[name].conclusion is None and earlier[name].definition == definition)
        )

    def _runner(self, arm: Arm) -> AnyRunner:
        if arm not in self._runners:
            at = self.suspects.calls[arm.start].at
            changes = replace(
                self._fork.changes, withheld=tuple(self.suspects.candidates[each].withheld for each in arm.withheld)
            )
            where = at if isinstance(self.suspects.subject, Conversation) else at.step
            fork = dataclasses.replace(self._fork, at=where, changes=changes)  # type: ignore[arg-type]
            self._runners[arm] = fork.runner(self.ledger.scheduler, ask_anew=True, **self._keywords)
        return self._runners[arm]

    @cached_property
    def estimate(self) -> Estimate:
        """What a whole search usually takes. One that is unclear at many steps can take three times as much."""
        if not self._search().wanted:
            return Estimate()
        total = Estimate()
        for stretch in self._stretches:
            total += estimate_rerun(self._runner(Arm(stretch[0]))) * _RERUNS_FROM_THE_START
        step = len(self._candidates) // _MOST_SWEPT + 1
        for candidate in self._candidates[::step]:
            total += estimate_rerun(self._runner(Arm(candidate.first_seen))) * _RERUNS_A_CANDIDATE
        return total

    @property
    def _asks_a_judge(self) -> bool:
        return any(spec.model_labelled for spec in self._checks.specs)

    async def refuse_if_good_for_free(self) -> None:
        """Refuse a run that meets the checks, unless it takes a judge to tell. `run` asks that one, on the budget."""
        if not self._asks_a_judge:
            await self._refuse_if_good()

    async def _refuse_if_good(self) -> None:
        plan = self._runner(Arm(self._stretches[0][0])).plans[-1]
        results = await self._checks.evaluate(
            self.suspects.turns, budget=self.ledger.budget, options=self._options, ignore=plan.ignore
        )
        if any(result.value is False for result in results):
            return
        if unchecked := next((result for result in results if result.value is None), None):
            raise SpanreplayError(f"It cannot be told whether this run is bad: {unchecked.reason}")
        reasons = "; ".join(result.reason for result in results)
        raise UsageError(f"This run already meets the checks ({reasons}). Give one that it fails.")

    async def run(self, done: Callable[[], None] = lambda: None) -> BlameReport:
        """Search until there is an answer, a cap is reached or the provider keeps failing. `done` counts reruns."""
        with self.ledger as ledger:
            if self._asks_a_judge and not self.ledger.goes_on:
                ledger.save(records.turn_entries(turn.trace_id for turn in self.suspects.turns))
                await self._refuse_if_good()
            ledger.count_items(1)
            while (wanted := self._save_report().wanted) and not self.ledger.stopped:
                arms = takewhile(lambda _: not self.ledger.stopped, wanted)
                await ledger.scheduler.each(arms, lambda arm: self._rerun(arm, done))
            report = self._report(self._search())
            if report.finished:
                ledger.finish("conclusive" if report.conclusive else "inconclusive")
        return replace(report, spending=self.ledger.stored.spending)

    async def _rerun(self, arm: Arm, done: Callable[[], None]) -> None:
        result = await self._runner(arm).run()
        sample = sample_of(result, arm, self.suspects, own_step_limit=self._options.max_steps is not None)
        why = shortened(why_not_graded(result), _LONGEST_NOTE) if sample.grade in ("short", "failed") else None
        if sample.grade == "failed" and self.ledger.stop_if_out_of_budget():
            return
        self._evidence.add(sample)
        self._ungraded_reasons.update([why] if why else [])
        self.ledger.count_outcome(why if sample.grade == "failed" else None)
        if sample.grade != "failed":  # or a continued blame would not try it again
            self.ledger.save([records.sample_entry(self.suspects.turns[0].trace_id, self._saved, sample, why)])
            self._saved += 1
        if not result.stored:
            self.ledger.stopped = result.notices[-1]
        done()

    def _search(self) -> SearchState:
        return search(self._evidence, self._stretches, self._candidates)

    def _save_report(self) -> SearchState:
        """Store the report so far, so that it survives if this process ends now."""
        state = self._search()
        self.ledger.save(records.report_entries(self._report(state)))
        return state

    def _report(self, state: SearchState) -> BlameReport:
        report = blame_report(
            self.ledger.stored, self.suspects, self._evidence, state, self._checks, self._option_words
        )
        notes = (
            f"{counted(times, 'rerun')} could not be graded: {why}"
            for why, times in self._ungraded_reasons.most_common(_MOST_NOTES)
        )
        return replace(report, stopped=None if report.finished else self.ledger.stopped, notes=tuple(notes))


def _required_checks(options: Options) -> Checks:
    if not (isinstance(options.checks, Checks) and options.checks.specs):
        raise UsageError(
            "Say what a good run is, with a check that this one fails: --expect-not-called TOOL, "
            "--expect-contains TEXT, --judge STATEMENT or another. In Python, give checks=Checks(...)."
        )
    return options.checks


def _require_unchanged(fork: AnyFork, options: Options) -> None:
    if options.mode == "recorded":
        raise UsageError("Recorded answers are the same every time. Blame needs the mode live or deterministic.")
    own = Changes(stubs=fork.changes.stubs, overrides=fork.changes.overrides)
    if fork.changes != own or fork.at is not None or fork.resumed or getattr(fork, "edits", None):
        raise UsageError("Blame picks the steps and the changes itself. Its fork may only bring stubs and tool code.")
