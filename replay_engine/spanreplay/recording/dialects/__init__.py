"""One reader for each trace convention. Each looks for its own keys, so they mix freely, even on one span."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from spanreplay.recording.dialects import (
    adk,
    dspy,
    evaluations,
    fastaiagent,
    genai,
    genai_events,
    haystack,
    http,
    langfuse,
    langsmith,
    litellm,
    mastra,
    mlflow,
    monocle,
    native,
    openinference,
    openllmetry,
    pydantic_ai,
    retrieval,
    vercel,
)
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import SpanSource

Dialect = Callable[[SpanSource], Observation | None]

# Where two say the same thing about a span, the earlier one is believed.
DIALECTS: Sequence[Dialect] = (
    native.read,
    fastaiagent.read,
    pydantic_ai.read,
    vercel.read,
    mastra.read,
    adk.read,
    haystack.read,
    dspy.read,
    monocle.read,
    openinference.read,
    genai.read,
    genai_events.read,
    openllmetry.read,
    langfuse.read,
    langsmith.read,
    mlflow.read,
    litellm.read,
    http.read,
    retrieval.read,
    evaluations.read,
)
