"""Cut one fact from a good trace. If the run then reads differently, a new gap should say so."""

import random

from spanreplay.messages.matching import in_call_order
from spanreplay.recording import AgentStep, ModelStep, ToolStep
from spanreplay.recording.assembly.fingerprints import canonical
from spanreplay.recording.read import read_trace
from tests.support.corpus import EVERY_REPLAYABLE, corpus_recording, corpus_trace

CUTS_A_RUN = 6
SILENT_SHARE = 0.025  # a cut that leaves no sign, such as a tool's only error flag, cannot be found


def facts_of(trace):
    """Each attribute, event, span and log record, as the list that holds it and its place there."""
    groups = [scoped.spans for group in trace.span_data.resource_spans for scoped in group.scope_spans]
    spans = [span for group in groups for span in group]
    groups += [scoped.log_records for group in trace.log_data.resource_logs for scoped in group.scope_logs]
    groups += [held for span in spans for held in (span.attributes, span.events)]
    return [(group, place) for group in groups for place in range(len(group))]


def turn(message):
    calls = [(call.name, canonical(call.arguments)) for call in message.tool_calls]
    return message.role, message.text, calls, [canonical(result.content) for result in message.tool_results]


def meaning(step):
    """What a replay serves, sends or compares. Ids, times, token counts and names of agents are left out."""
    match step:
        case AgentStep():
            return step.outcome, step.output and canonical(step.output), step.aside
        case ModelStep(request=request):
            sent = request.system, [*map(turn, in_call_order(request.messages))], request.tools, request.output_format
            return sent, request.parameters, step.response and turn(step.response.message)
        case ToolStep():
            return step.name, canonical(step.arguments), step.result and canonical(step.result), step.error is None
    return step.name, step.passed


def run_of(recording):
    return [(step.parent, meaning(step)) for step in recording.steps]


def is_silent(whole, cut):
    return run_of(cut) != run_of(whole) and {(g.code, g.step) for g in cut.gaps} <= {
        (g.code, g.step) for g in whole.gaps
    }


def test_few_cuts_change_the_run_in_silence():
    silent, cuts = [], 0
    for name in EVERY_REPLAYABLE:
        count = len(facts_of(corpus_trace(name)))
        for number in random.Random(name).sample(range(count), 1 if name.endswith("long") else CUTS_A_RUN):
            trace = corpus_trace(name)
            group, place = facts_of(trace)[number]
            del group[place]
            cuts += 1
            if is_silent(corpus_recording(name), read_trace(trace)):
                silent.append((name, number))
    assert len(silent) < SILENT_SHARE * cuts, silent
