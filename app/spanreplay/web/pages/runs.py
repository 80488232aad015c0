"""The list of runs."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

from starlette.responses import Response

from spanreplay.catalog.conversations import conversations_with_id
from spanreplay.catalog.digests import DIGESTER
from spanreplay.errors import UsageError
from spanreplay.recording.conversation import REFERENCE_PREFIX
from spanreplay.store import TraceSummary
from spanreplay.store.interface import Found
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.views import filter_form
from spanreplay.web.views.filter_form import FilterForm
from spanreplay.web.views.rerun_tree import grouped
from spanreplay.wording.figures import dollars_aligned
from spanreplay.wording.traces import id_length

PAGE_LENGTH = 50
_LIKE_AN_ID = re.compile(r"[0-9a-f]{8,32}|00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", re.IGNORECASE)


def page(request: PageRequest) -> Response:
    text = request.query.get("q", "").strip()
    if _LIKE_AN_ID.fullmatch(text):
        with suppress(UsageError):  # then it is text like any other
            return redirect(f"/runs/{request.store.resolve(text)}")
    if text.lower().startswith(REFERENCE_PREFIX) and (conversation_id := text[len(REFERENCE_PREFIX) :]):
        match conversations_with_id(request.store, conversation_id):
            case [only]:
                return redirect(f"/conversations/{only.trace_ids[0]}")
            case [_, *_]:
                return redirect(f"/conversations?{urlencode({'conversation': conversation_id})}")
    form = FilterForm.of(request)
    found, problem, suggestions = Found([]), None, []
    try:
        before = page_start(request)
        wanted = form.wanted(before=before, limit=PAGE_LENGTH + 1, passages=True)  # one more tells if there are more
        found = request.store.find_within(filter_form.INDEXING_SECONDS, wanted, DIGESTER)
        suggestions = [] if found.page else form.suggestions(request, wanted)
    except UsageError as error:
        problem = str(error)
    last = found.page[PAGE_LENGTH - 1] if len(found.page) > PAGE_LENGTH else found.gave_up_after
    groups = grouped(request.runs, found.page[:PAGE_LENGTH])
    shown = [trace for group in groups for trace in (group.original, *(rerun for rerun, _ in group.reruns))]
    costs = dollars_aligned([trace.digest.cost if trace.digest else None for trace in shown])
    return request.render(
        "runs.html",
        status=400 if problem else 200,
        form=form,
        problem=problem,
        groups=groups,
        costs={trace.trace_id: cost for trace, cost in zip(shown, costs, strict=True)},
        digits=id_length(trace.trace_id for trace in shown),
        suggestions=suggestions,
        older=cursor_after(last) if last else None,
        gave_up_after=found.gave_up_after,
    )


def cursor_after(last: TraceSummary) -> str:
    """Return the cursor of the next page. It names a trace, not an offset, so late pages are as fast as the first."""
    return f"{last.started_at.astimezone(UTC):%Y%m%dT%H%M%S.%fZ}-{last.trace_id}"


def page_start(request: PageRequest) -> tuple[datetime, str] | None:
    if not (cursor := request.query.get("before")):
        return None
    moment, _, trace_id = cursor.partition("-")
    try:
        return datetime.strptime(moment, "%Y%m%dT%H%M%S.%fZ").replace(tzinfo=UTC), trace_id
    except ValueError:
        raise UsageError("The address of this page is damaged. Start again from the newest.") from None
