"""The labelled facts that head one step."""

from __future__ import annotations

from typing import TypeAlias

from msgspec.structs import asdict

from spanreplay.messages import Message, Parameters, Response
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Route, Step, ToolStep
from spanreplay.recording.cost import cost_of
from spanreplay.recording.report import plain
from spanreplay.recording.steps import Transition
from spanreplay.wording.figures import dollars, tokens
from spanreplay.wording.phrases import Phrase, Said, phrase
from spanreplay.wording.steps import outcome, verdict

Facts: TypeAlias = list[tuple[str, Phrase]]

_INFERRED = Said("inferred where shown", "quiet")


def step_facts(step: Step) -> Facts:
    return [(label, value) for label, value in _every_fact(step) if value]


def _every_fact(step: Step) -> Facts:
    match step:
        case AgentStep():
            plan = step.blueprint
            return [
                ("outcome", phrase(outcome(step))),
                ("resumes", phrase("a run that paused in an earlier trace" if step.resumed else None)),
                ("handed by", phrase(None if step.handoff_from is None else f"step {step.handoff_from}")),
                *_model_facts(plan.route, plan.model, plan.served_model, plan.parameters),
                ("answers by", phrase(", ".join(plan.output_tools))),
                *(("guardrail", phrase(dump_json(plain(guardrail)))) for guardrail in plan.guardrails),
            ]
        case ModelStep():
            reply = step.response or Response(message=Message.assistant())
            return [
                *_model_facts(step.route, step.request.model, reply.model, step.request.parameters),
                ("usage", phrase(tokens(reply.usage), dollars(cost_of([step]))) if reply.usage else ()),
                ("HTTP status", phrase(str(step.status or ""))),
                ("ended by", phrase(reply.finish_reason)),
                ("rewritten", phrase(_rewritten(step.transition) if step.transition else None)),
                ("not traced", phrase(Said(", ".join(step.lacks), "warning"), _INFERRED if step.lacks else None)),
            ]
        case ToolStep():
            return [
                ("call id", phrase(step.call_id or (step.resumes and f"{step.resumes}, asked for before the pause"))),
                ("raised", phrase(step.error_type)),
                ("class", phrase(step.replay_class)),
                ("handoff", phrase("passes control to another agent" if step.handoff else None)),
            ]
        case GuardrailStep():
            stage = step.stage.replace("_", " ")
            return [("stage", phrase(stage)), ("verdict", phrase(verdict(step))), ("reason", phrase(step.reason))]


def _rewritten(transition: Transition) -> str:
    changed = dict.fromkeys((*transition.changed, *(["messages"] if transition.edits else [])))
    return f"{', '.join(changed)} (by the framework, since the last call)"


def _model_facts(route: Route, model: str | None, served: str | None, parameters: Parameters) -> Facts:
    given = (f"{name}={dump_json(value)}" for name, value in asdict(parameters).items() if value is not None)
    return [
        ("model", phrase(model, f"served by {served}" if served and served != model else None)),
        ("provider", phrase(route.provider, route.api, route.host)),
        ("parameters", phrase(", ".join(given))),
    ]
