"""The Jinja environment. It escapes every value and spells out control codes; no template marks one as safe."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from spanreplay.messages.jsontext import as_text, dump_json
from spanreplay.recording.gaps import EFFECTS
from spanreplay.recording.report import duration_ns
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert
from spanreplay.text.units import format_size
from spanreplay.web.views.fork_form import as_edited
from spanreplay.web.views.json_tree import json_tree
from spanreplay.web.views.request_messages import with_calls
from spanreplay.web.views.sentences import with_field_names
from spanreplay.wording import blame, figures, steps
from spanreplay.wording.totals import usage_words
from spanreplay.wording.traces import passage_parts, passage_source, status


def _printable(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else inert(str(value).replace("\r\n", "\n"))


def _editable(text: str) -> Markup:
    """Escape text for a text area, keeping control codes since it is sent back. HTML drops the first line break."""
    return escape("\n" + as_edited(text))


def _one_line(text: str | None, length: int = 200) -> str:
    text = (text or "").strip()
    return " ".join(text[:length].split()) + ("…" if len(text) > length else "")


TEMPLATES = Environment(
    loader=PackageLoader("spanreplay.web"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "ago": figures.ago,
    "as_text": as_text,
    "counted": counted,
    "editable": _editable,
    "elapsed": figures.elapsed,
    "exact_time": figures.exact_time,
    "json_text": dump_json,
    "json_tree": json_tree,
    "local_time": figures.local_time,
    "number": "{:,}".format,
    "one_line": _one_line,
    "part_type": lambda part: part.__struct_config__.tag,
    "passage_parts": passage_parts,
    "passage_source": passage_source,
    "size": format_size,
    "status": status,
    "tokens": figures.tokens,
    "usage_words": usage_words,
    "with_calls": with_calls,
    "with_field_names": with_field_names,
    "took": lambda step: figures.elapsed(duration_ns([step])),
}
TEMPLATES.globals |= {
    "words": steps,
    "blame_words": blame,
    "GAP_EFFECTS": EFFECTS,
}
