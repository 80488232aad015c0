"""Complete each request's settings from the call's span, the agent's span, or the neighbouring calls."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.messages import Opaque, Parameters, Reasoning, Request
from spanreplay.messages.exchange import Extras
from spanreplay.messages.revisions import is_exact, is_revision
from spanreplay.messages.shapes import caching
from spanreplay.messages.shapes.extras import HELD_BY_PROVIDER
from spanreplay.messages.shapes.normal import is_compaction, summary_of
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft
from spanreplay.recording.assembly.routes import route_of
from spanreplay.recording.assembly.tool_definitions import ToolDefinitions
from spanreplay.recording.observation import Observation, with_unset_from
from spanreplay.recording.profiles import OPENLLMETRY_BEDROCK
from spanreplay.recording.steps import Fact

_BEDROCK_ID = re.compile(r"[a-z0-9-]+\.[a-z]")  # it starts with a maker or a region
_SETTINGS: tuple[Fact, ...] = ("system", "tools", "output_format", "parameters")
_FROM_THE_AGENT = (*_SETTINGS, "model", "provider", "host")
_SHARED_IN_A_RUN = (*_FROM_THE_AGENT, "system_role", "served_model")


def complete(run: RunDraft) -> None:
    known = _known_to_the_run(run)
    tools = ToolDefinitions(run)
    if run.agent:
        _take_from_agent(run.calls, run.agent.seen, known)
    for call in run.calls:
        seen = call.seen
        _take_from_neighbours(call, known)
        call.route, model = route_of(call)
        call.request = Request(
            model=model,
            system=seen.system,
            system_role=seen.system_role or "system",
            messages=call.messages,
            tools=tools.offered_to(call),
            output_format=seen.output_format,
            parameters=seen.parameters or Parameters(),
            extras=_extras(call),
        )
        _note_gaps(call)
        _remember(call, known)
    _share_apis(run.calls)


def _extras(call: ModelDraft) -> Extras | None:
    """Return the request's extra settings, adding cache marks where Claude's cached tokens prove that it had some."""
    seen, api = call.seen, call.route.api
    recorded = seen.extras or {}
    was_cached = seen.usage and (seen.usage.cache_read_tokens or seen.usage.cache_write_tokens)
    is_claude = api in ("anthropic_messages", "bedrock_converse") and "claude" in (seen.model or "")
    if api and was_cached and is_claude and not seen.whole_request and not recorded:
        return {caching.MARKS: caching.usual_marks(api)}
    return seen.extras


def _known_to_the_run(run: RunDraft) -> Observation:
    """Collect the first whole value of each setting in the run."""
    known = Observation()
    for call in reversed(run.calls):
        _remember(call, known)
    return known


def _remember(call: ModelDraft, known: Observation) -> None:
    for fact in _SHARED_IN_A_RUN:
        if (value := getattr(call.seen, fact)) is not None and fact not in call.seen.losses:
            setattr(known, fact, value)


def _take_from_agent(calls: Sequence[ModelDraft], agent: Observation, known: Observation) -> None:
    """Take only what no model span of the run records: one that differs from its neighbours does so on purpose."""
    for fact in _FROM_THE_AGENT:
        if getattr(known, fact) is None and agent.holds(fact):
            setattr(known, fact, getattr(agent, fact))
            for call in calls:
                setattr(call.seen, fact, getattr(agent, fact))
                call.seen.losses.pop(fact, None)


def _take_from_neighbours(call: ModelDraft, known: Observation) -> None:
    seen = call.seen
    # Silence means "not set" only on a span that was written and kept whole.
    incomplete = call.lost or call.failed or any(node.span.dropped_attributes for node in call.nodes)
    for fact in _SETTINGS:
        unknown = fact in seen.losses or incomplete or (fact == "system" and "messages" in call.lacks)
        if unknown and not seen.holds(fact) and getattr(known, fact) is not None:
            setattr(seen, fact, getattr(known, fact))
            seen.losses.pop(fact, None)
            call.lacks.append(fact)
    if incomplete and not seen.whole_request and seen.parameters and known.parameters and seen.model == known.model:
        seen.parameters = with_unset_from(seen.parameters, known.parameters)
    if seen.model is None and (known.model or not seen.served_model):
        if seen.served_model is None or is_revision(seen.served_model, of=known.model):
            seen.model = known.model or known.served_model
        call.lacks.append("model")
    if seen.provider in (None, known.provider):
        seen.provider, seen.host = known.provider, seen.host or known.host
    seen.system_role = seen.system_role or known.system_role


def _share_apis(calls: Sequence[ModelDraft]) -> None:
    """Give a call that shows no API that of the other calls to the same provider and host."""
    apis = {(call.route.provider, call.route.host): call.route.api for call in calls if call.route.api}
    for call in calls:
        if call.route.api is None and (call.failed or not call.seen.response_id):
            call.route = replace(call.route, api=apis.get((call.route.provider, call.route.host)))


def _note_gaps(call: ModelDraft) -> None:
    seen, note = call.seen, call.gaps.append
    if call.request.model is None:
        note(PendingGap("model"))
    elif call.route.api == "bedrock_converse" and _lost_its_prefix(call.request.model, call):
        note(PendingGap("model_prefix", subject=call.request.model))
    for setting in HELD_BY_PROVIDER:
        if setting in (call.request.extras or {}):
            note(PendingGap("held_by_provider", subject=setting))
    opaque = [part for message in call.messages for part in message.parts if isinstance(part, Opaque)]
    compactions = [part for part in opaque if is_compaction(part)]
    if any(part.shape != call.route.api and not summary_of(part) for part in compactions):
        note(PendingGap("compaction"))
    if "system" in seen.losses:
        call.lacks.append("system")
        if "messages" not in call.lacks:
            note(PendingGap("system_prompt", seen.losses["system"]))
    if "output_format" in seen.losses:
        call.lacks.append("output_format")
        note(PendingGap("response_schema"))
    if not call.lost and any(node.span.dropped_attributes or node.span.dropped_events for node in call.nodes):
        note(PendingGap("dropped_attributes", "dropped"))
    if not call.failed and not call.lost:
        _note_reply_gaps(call)


def _lost_its_prefix(model: str, call: ModelDraft) -> bool:
    """Whether a Bedrock id lacks its first part. OpenLLMetry always removes it, even if the rest looks whole."""
    is_openllmetry = all(node.span.scope == OPENLLMETRY_BEDROCK for node in call.nodes) and bool(call.nodes)
    return not model.startswith("arn:") and (is_openllmetry or not _BEDROCK_ID.match(model))


def _lacks_revision(asked: str | None, served: str | None) -> bool:
    if served is None:
        return asked is None or not is_revision(asked)
    return served == asked and not is_exact(served)


def _note_reply_gaps(call: ModelDraft) -> None:
    seen, note = call.seen, call.gaps.append
    if not seen.holds("reply"):
        note(PendingGap("response", seen.losses.get("reply") or seen.losses.get("messages") or "absent"))
    served = seen.served_model
    if served is not None and served == seen.model:
        served = seen.served_model = call.request.model
    if _lacks_revision(call.request.model, served):
        note(PendingGap("response_model"))
    thoughts = [part for part in seen.reply.parts if isinstance(part, Reasoning)] if seen.reply and call.asks else []
    if call.route.api in ("anthropic_messages", "bedrock_converse") and any(
        not (thought.signature or thought.encrypted) for thought in thoughts
    ):
        note(PendingGap("reasoning_signature"))
    if call.route.api == "openai_responses" and any(not (part.next_id or part.api) for part in thoughts):
        note(PendingGap("reasoning_item"))
