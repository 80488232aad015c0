"""A model span may give only the name asked for. The revision that answered is then often on another span."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from spanreplay.messages.revisions import is_revision
from spanreplay.recording.assembly.drafts import ModelDraft
from spanreplay.recording.assembly.span_tree import SpanNode

# As JSON or printed. Only a completion has its time before its model: a setting that names one proves nothing.
_IN_A_COMPLETION = re.compile(r"""created['"\\]*[:=] ?\d+, ?['"\\]*model['"\\]*[:=] ?['"\\]+([\w.:@/-]{1,200})""")


def recover(calls: Sequence[ModelDraft], nodes: Sequence[SpanNode]) -> None:
    """Give each call that shows only an alias the revision that another span shows for it."""
    revisions: dict[str, str | None] = {}
    passed_on: set[str] | None = None
    for call in calls:
        name = call.seen.model or call.seen.served_model
        if name is None or call.failed or call.seen.served_model not in (None, name) or is_revision(name):
            continue
        if name not in revisions:
            revisions[name] = _on_a_wrapper(call, name)
            if revisions[name] is None:
                passed_on = _models_of_completions(nodes) if passed_on is None else passed_on
                revisions[name] = _only_revision(passed_on, name)
        if revisions[name]:
            call.seen.model, call.seen.served_model = name, revisions[name]


def _on_a_wrapper(call: ModelDraft, name: str) -> str | None:
    around = (node.payload.response for node in takewhile(lambda node: node.model_calls == 1, call.node.ancestors()))
    served = (response.model for response in around if response and response.model)
    return next((model for model in served if is_revision(model, of=name)), None)


def _models_of_completions(nodes: Sequence[SpanNode]) -> set[str]:
    """A framework may hand the provider's whole response on to its next step, whose span records it."""
    values = (value for node in nodes if node.seen.kind == "other" for value in node.span.attributes.values())
    return {model for value in values if isinstance(value, str) for model in _IN_A_COMPLETION.findall(value)}


def _only_revision(models: set[str], name: str) -> str | None:
    revisions = [model for model in models if is_revision(model, of=name)]
    return revisions[0] if len(revisions) == 1 else None
