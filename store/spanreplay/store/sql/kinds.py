"""Whether a span is an agent, a model call or a tool call, by its attribute keys alone.

This fills a column for people who query with SQL. A replay does not rely on it: it reads the content.
"""

from opentelemetry.proto.trace.v1.trace_pb2 import Span


def _kinds(*, agent: str = "", llm: str = "", tool: str = "") -> dict[str, str]:
    named = {"agent": agent, "llm": llm, "tool": tool}
    return {value.lower(): kind for kind, values in named.items() for value in values.split()}


# Keys whose value states the kind. A value that is not listed states that it is none of the three.
_STATED = {
    "gen_ai.operation.name": _kinds(
        agent="invoke_agent", llm="chat generate_content text_completion", tool="execute_tool"
    ),
    "openinference.span.kind": _kinds(agent="AGENT", llm="LLM", tool="TOOL"),
    "traceloop.span.kind": _kinds(agent="agent", tool="tool"),
    "llm.request.type": _kinds(llm="chat completion"),
    "ai.operationId": _kinds(
        agent="ai.generateText ai.streamText ai.generateObject ai.streamObject",
        llm="ai.generateText.doGenerate ai.streamText.doStream ai.generateObject.doGenerate ai.streamObject.doStream",
        tool="ai.toolCall",
    ),
    "langfuse.observation.type": _kinds(agent="agent", llm="generation", tool="tool"),
    "mlflow.spanType": _kinds(agent="AGENT", llm="CHAT_MODEL LLM", tool="TOOL"),
}

# Keys that suggest a kind where none is stated, strongest first: model and tool spans often name their agent too.
_SUGGESTED = {
    "gen_ai.tool.name": "tool",
    "tool.name": "tool",
    "gcp.vertex.agent.tool_call_args": "tool",
    "agent.input": "agent",
    "gen_ai.request.model": "llm",
    "llm.model_name": "llm",
    "gcp.vertex.agent.llm_request": "llm",
    "gen_ai.agent.name": "agent",
    "agent.name": "agent",
}


def kind_of(span: Span) -> str:
    stated_other = False
    hints = []
    for pair in span.attributes:
        key = pair.key
        if key in _STATED:
            if kind := _STATED[key].get(pair.value.string_value.strip('"').lower()):  # MLflow's values are JSON
                return kind
            stated_other = True
        elif key in _SUGGESTED:
            hints.append(key)
    if stated_other or not hints:
        return "other"
    return next(kind for key, kind in _SUGGESTED.items() if key in hints)
