"""A blame's report. Docstrings go into the OpenAPI document."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording.withholding import WithheldKind
from spanreplay.store.experiments import Spending

StepAddress: TypeAlias = int | str  # a step's number, or TURN.STEP in a conversation


class GoodRate(Struct, frozen=True, kw_only=True):
    """`good` of `total` reruns met the checks; `short` of them ended before they could.

    `interval` is a 95% confidence sequence, which allows for the search having looked after every rerun.
    """

    good: int
    total: int
    short: int
    rate: float | None
    interval: tuple[float, float]


class StepRate(GoodRate, frozen=True, kw_only=True):
    """The unchanged reruns from a model step, with those from earlier steps that came to it as recorded."""

    step: StepAddress


class BlameCause(Struct, frozen=True, kw_only=True):
    """Something whose removal turns the run good.

    `step` is the tool step, or for a user turn the agent step; a paragraph has none. Causes with the same `group`
    turn it good only when all of them are withheld. Both rates are of reruns from `from_step`.
    """

    kind: WithheldKind
    step: StepAddress | None
    text: str = ""  # its start; empty once the stored traces have been masked
    group: int
    from_step: StepAddress
    withheld: GoodRate
    unchanged: GoodRate
    rerun: str  # the reference of a good one, to look at
    rerun_trace_ids: tuple[str, ...]


class BlameReport(Struct, frozen=True, kw_only=True):
    """When a bad run was decided, and what caused it. Only what is confirmed is named, also if not `conclusive`.

    `step` is the last model step from which unchanged reruns are good at a real rate. Where it is null, `decided`
    says whether the run is bad from every step. `cause` is the last tool step among `causes`, or else a user turn's.
    """

    name: str  # of the experiment that holds the reruns
    reference: str
    trace_ids: tuple[str, ...]  # the run's, or those of the conversation's turns
    checks: tuple[str, ...]
    model_labelled: bool  # a judge is among the checks
    only_forbids: bool  # an agent that gives up meets these checks
    conclusive: bool
    finished: bool
    step: StepAddress | None
    decided: Literal["at_step", "from_the_start", "unknown"]
    cause: StepAddress | None
    causes: tuple[BlameCause, ...]
    causes_conclusive: bool
    steps: tuple[StepRate, ...]
    candidates: int  # things that could be withheld
    reruns: int
    substitutes: int  # tool results in them that were similar, borrowed or simulated
    spending: Spending
    stopped: str | None = None  # why it is not finished
    notes: tuple[str, ...] = ()  # why reruns were neither good nor bad
    command: tuple[str, ...] = ()  # the words of a `replay` that tries a fix; those in capitals are to be filled in

    def to_dict(self) -> JsonObject:
        fields: JsonObject = msgspec.json.decode(msgspec.json.encode(self))
        return fields
