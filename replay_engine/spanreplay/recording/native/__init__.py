"""spanreplay's own spans: GenAI attributes for any back end, and `spanreplay.*` for what those cannot hold."""

from spanreplay.recording.native.attributes import read_step as read_step
from spanreplay.recording.native.reading import read_lineage as read_lineage
from spanreplay.recording.native.reading import read_native as read_native
from spanreplay.recording.native.writing import new_trace_id as new_trace_id
from spanreplay.recording.native.writing import with_new_span_ids as with_new_span_ids
from spanreplay.recording.native.writing import write_requests as write_requests
from spanreplay.recording.native.writing import write_trace as write_trace
