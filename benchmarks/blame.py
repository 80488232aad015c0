"""How often `blame` is right, and what it spends, on seeded runs with a planted fault and a scripted model."""

from __future__ import annotations

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.ingest import Figures
from spanreplay.checks import Checks
from spanreplay.experiments import Blame, BlameReport
from spanreplay.messages import ToolDefinition
from spanreplay.recording import Recording
from spanreplay.store import Store, open_store
from tests.support.exports import hex_id
from tests.support.finding import add_run
from tests.support.recordings import asks, call, says
from tests.support.staged import reply, run_with_tools
from tests.support.stand_in import Answer, Seen, StandIn

FAULTS = ("unlucky decision", "bad result", "nothing to find")
TRIES_A_STEP = 20  # of the baseline

_PROMPT = "You assess insurance claims.\n\nLook up every topic before you answer.\n\nAnswer in one sentence."
_TOPICS = (
    *("policy", "premium", "claimant", "incident", "witness", "police", "garage", "invoice", "weather", "history"),
    *("photos", "surveyor", "excess", "licence", "mileage", "address", "payments", "exclusions", "renewal"),
)
_TOOLS = tuple(
    ToolDefinition(name, parameters={"type": "object", "properties": {"query": {"type": "string"}}})
    for name in ("look_up", "double_check")
)
_GOOD, _BAD = "The claim is approved.", "The claim is refused."
_REWORDS = 0.3  # of its queries
_SLIPS = 0.02  # of its answers are the opposite of what it had decided


class Scenario:
    """A bad run of 10 to 40 steps, and the model that made it. Model calls are counted from 0.

    A bad result comes alone, or at the end of a chain, or beside a result that a good answer needs.
    """

    def __init__(self, seed: int, *, most_calls: int = 20) -> None:
        self._random = random.Random(seed)
        self.fault = FAULTS[seed % 3]
        self.calls = self._random.randint(5, most_calls)
        self._deciding = self._random.randrange(self.calls)
        self._luck = self._random.uniform(0.3, 0.7)
        self._poisoned = self._random.randrange(1, self.calls - 1)
        self._setting = self._random.choice(("alone", "chain", "needed"))
        self._needed = self._random.choice([n for n in range(self.calls - 1) if n != self._poisoned])
        self._recovers = self._random.uniform(0.85, 1)

    @property
    def truth(self) -> tuple[int | None, list[int]]:
        """The deciding step, and the causes."""
        step = 1 + 2 * self._deciding if self.fault == "unlucky decision" else None
        return step, [2 + 2 * self._poisoned] if self.fault == "bad result" else []

    @property
    def baseline(self) -> int:
        """The model calls of rerunning from every model step, with nothing withheld."""
        return TRIES_A_STEP * sum(range(1, self.calls + 1))

    def recording(self) -> Recording:
        looks = (asks(call("look_up", query=_query(n), result=_result(n))) for n in range(self.calls - 1))
        return run_with_tools(_TOOLS, *looks, says(_BAD), prompt=_PROMPT, name="assessor", input="Assess claim 7.")

    def answer(self, seen: Seen) -> Answer:
        if not (body := seen.body).get("tools"):  # it is asked as the simulator
            return reply("Nothing to add.")
        asked = [made["function"]["name"] for message in body["messages"] for made in message.get("tool_calls") or ()]
        known = {message["content"] for message in body["messages"] if message["role"] == "tool"}
        position, checked = len(asked), "double_check" in asked
        if self.fault == "unlucky decision" and position == self._deciding:
            checked = self._random.random() < self._luck
            if checked and position < self.calls - 1:
                return _calling(position, "double_check", _query(position))
        if position == self.calls - 1:
            good = checked or (self.fault == "bad result" and self._recovered(known))
            return reply(_GOOD if good != (self._random.random() < _SLIPS) else _BAD)
        in_a_chain = self.fault == "bad result" and self._setting == "chain" and position == self._poisoned
        if in_a_chain and _result(position - 1) not in known:
            return _calling(position, "double_check", "anything else")
        reworded = self._random.random() < _REWORDS
        return _calling(position, "look_up", _query(position) + " please" * reworded)

    def _recovered(self, known: set[str]) -> bool:
        if _result(self._poisoned) in known or (self._setting == "needed" and _result(self._needed) not in known):
            return False
        return self._random.random() < self._recovers


def _query(number: int) -> str:
    return f"{_TOPICS[number]} records"


def _result(number: int) -> str:
    return f"Entry {number}: what is on file about the {_TOPICS[number]}."


def _calling(position: int, tool: str, query: str) -> Answer:
    answer = reply(**{tool: {"query": query}})
    answer.body = json.dumps(answer.body).replace(f"call_{tool}", f"call_live_{position}").encode()
    return answer


def blame_scenario(scenario: Scenario, number: int, store: Store, model: StandIn) -> tuple[BlameReport, int]:
    """Return the report, and the calls that the model counted. One rerun goes at a time, so the seed fixes both."""
    add_run(store, number, scenario.recording())
    model.answers, model.seen = [scenario.answer], []
    options = {"checks": Checks(contains="approved"), "read_only": ["*"], "base_url": model.url, "api_key": "any"}
    report = Blame(hex_id(number), store=store, jobs=1, say=lambda _: None, **options).run(yes=True)
    return report, len(model.seen)


def verdict_on(report: BlameReport, scenario: Scenario) -> str:
    if not report.conclusive:
        return "inconclusive"
    found = report.step, [cause.step for cause in report.causes]
    return "right" if found == scenario.truth else "confidently wrong"


def measure_blame(folder: Path, seeds: Iterable[int]) -> Iterator[tuple[str, Figures]]:
    totals: dict[str, Counter[str]] = {name: Counter() for name in (*FAULTS, "all")}
    model = StandIn()
    try:
        for seed in seeds:
            scenario = Scenario(seed)
            with open_store(folder / f"{seed}.db") as store:
                report, calls = blame_scenario(scenario, seed + 1, store, model)
            for name in (scenario.fault, "all"):
                totals[name].update({"runs": 1, verdict_on(report, scenario): 1})
                totals[name].update({"calls": calls, "baseline": scenario.baseline})
    finally:
        model.shutdown()
        model.server_close()
    for name, total in totals.items():
        if total:
            counts = {key: total[key] for key in ("runs", "right", "confidently wrong", "inconclusive", "calls")}
            yield name, counts | {"× the baseline's calls": total["calls"] / total["baseline"]}
