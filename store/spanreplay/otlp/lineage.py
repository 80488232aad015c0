"""The marks that spanreplay puts on traces. A span link is lineage only if it has the one for a rerun."""

from opentelemetry.proto.trace.v1 import trace_pb2

LINK_KEY = "spanreplay.link"
RERUN_OF = "rerun_of"
EXPERIMENT_KEY = "spanreplay.experiment"  # on that link: the name of the experiment that made the rerun
BORROWED_KEY = "spanreplay.borrowed_from"  # on a rerun's tool span: the id of the trace whose result it took
MASKED_KEY = "spanreplay.masked"  # on each span, log record or resource in which masking replaced something


def rerun_parent(span: trace_pb2.Span) -> bytes | None:
    """The id of the trace that this span says it is a rerun of."""
    for link in span.links:
        marked = any(pair.key == LINK_KEY and pair.value.string_value == RERUN_OF for pair in link.attributes)
        if marked and len(link.trace_id) == 16 and any(link.trace_id) and link.trace_id != span.trace_id:
            return link.trace_id
    return None
