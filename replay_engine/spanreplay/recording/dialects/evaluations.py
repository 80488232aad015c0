"""Scores given to a span: GenAI evaluation events, as span events or log records, and OpenInference's lists."""

from __future__ import annotations

from spanreplay.messages.shapes import wire
from spanreplay.recording.attachments import Evaluation
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import SpanSource, indexed, text

EVENT = "gen_ai.evaluation.result"
_LISTS = (
    ("evaluations", "evaluations", "evaluation"),
    ("annotations", "annotations", "annotation"),
    ("trace", "trace.annotations", "annotation"),  # of the whole trace, on its root
)


def read(source: SpanSource) -> Observation | None:
    if not (source.span.events or source.logs) and source.namespaces.isdisjoint(("evaluations", "annotations")):
        return None
    events = [event.attributes for event in source.span.events if event.name == EVENT]
    events += (record.attributes for record in source.logs if record.event_name == EVENT)
    found = [
        (
            Evaluation(
                name=text(fields, "gen_ai.evaluation.name") or "evaluation",
                score=wire.number(fields.get("gen_ai.evaluation.score.value")),
                label=text(fields, "gen_ai.evaluation.score.label"),
                explanation=text(fields, "gen_ai.evaluation.explanation"),
            ),
            text(fields, "gen_ai.response.id"),
        )
        for fields in events
    ]
    for namespace, key, noun in _LISTS:
        for item in indexed(source.attributes, key) if namespace in source.namespaces else ():
            evaluation = Evaluation(
                name=text(item, f"{noun}.name") or noun,
                score=wire.number(item.get(f"{noun}.score")),
                label=text(item, f"{noun}.label"),
                explanation=text(item, f"{noun}.explanation"),
            )
            found.append((evaluation, None))
    return Observation(evaluations=tuple(found)) if found else None
