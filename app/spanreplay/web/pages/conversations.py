"""Conversations: their list, one as a chat, and two side by side. The address of one names any of its turns."""

from __future__ import annotations

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.catalog.conversations import page_of_conversations
from spanreplay.catalog.references import original_of, reruns_of
from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.recording.conversation import changes_in, has_stale_input, is_resumption
from spanreplay.replay.comparison.conversation import compare_conversations
from spanreplay.web.pages.compare import compared_as_asked, overview
from spanreplay.web.pages.fork import conversation_edit_address
from spanreplay.web.pages.pins_and_cases import pin_and_case_of
from spanreplay.web.pages.runs import PAGE_LENGTH, cursor_after, page_start
from spanreplay.web.request import PageRequest
from spanreplay.web.run_cache import Chat
from spanreplay.web.views.filter_form import FilterForm
from spanreplay.web.views.side_by_side import aligned_rows, marked_sides, setting_changes
from spanreplay.web.views.timeline import depths
from spanreplay.wording import comparisons
from spanreplay.wording.figures import dollars_aligned
from spanreplay.wording.phrases import TonedText
from spanreplay.wording.totals import usage_words

_MOST_RERUNS = 15


def list_page(request: PageRequest) -> Response:
    form = FilterForm.of(request)
    found, problem, suggestions = [], None, []
    try:
        wanted = form.wanted(before=page_start(request), limit=PAGE_LENGTH + 1)
        found = page_of_conversations(request.store, wanted)
        suggestions = [] if found else form.suggestions(request, wanted)
    except UsageError as error:
        problem = str(error)
    shown = [conversation for conversation, _ in found[:PAGE_LENGTH]]
    return request.render(
        "conversations/list.html",
        status=400 if problem else 200,
        form=form,
        problem=problem,
        suggestions=suggestions,
        rows=list(zip(shown, dollars_aligned([each.cost for each in shown]), strict=True)),
        older=cursor_after(found[PAGE_LENGTH - 1][1]) if len(found) > PAGE_LENGTH else None,
    )


def chat_page(request: PageRequest) -> Response:
    chat = _chat(request, request.path["trace"])
    conversation = chat.conversation
    every_rerun = list(reruns_of(request.store, chat.id))
    rerun_ids = [each.trace_id for each in every_rerun if not each.experiment]
    newest = (request.runs.chat(request.runs.run(each)) for each in reversed(rerun_ids[-_MOST_RERUNS:]))
    return request.render(
        "conversations/chat.html",
        chat=chat,
        usage=usage_words(conversation.steps),
        original=original_of(request.store, conversation),
        changes=changes_in(conversation),
        reruns=[
            (each, changes_in(each.conversation), _verdict(chat, each))
            for each in newest
            if each and each.id != chat.id
        ],
        more_reruns=len(every_rerun) > min(len(rerun_ids), _MOST_RERUNS),
        pin_and_case=pin_and_case_of(request, chat),
        depths=depths,
        **_TURN_WORDS,
    )


def compare_page(request: PageRequest) -> Response:
    original, rerun = (_chat(request, request.path[side]) for side in ("original", "rerun"))
    comparison, problem = compared_as_asked(request, original.conversation, rerun.conversation, compare_conversations)
    related = any(turn.lineage and turn.lineage.parent_trace_id == original.id for turn in rerun.conversation.turns)
    turns = comparison.turns.values()
    lineages = [turn.rerun.lineage for turn in turns if turn.rerun.lineage] if related else []
    notices = (notice for each in lineages for notice in each.notices if notice.code != "input_answers_old_reply")
    return request.render(
        "conversations/compare.html",
        status=400 if problem else 200,
        **overview(comparison),
        original=original,
        rerun=rerun,
        problem=problem,
        lineage=lineages[-1] if lineages else None,
        changed=changes_in(rerun.conversation),
        settings=setting_changes(next((turn.blueprint_changes for turn in turns if turn.blueprint_changes), ())),
        notes=list(
            dict.fromkeys([*(note for turn in turns for note in comparisons.not_checked(turn)), *map(str, notices)])
        ),
        edit_address=conversation_edit_address(request, original, rerun) if related else None,
        pin_and_case=pin_and_case_of(request, rerun),
        usages=[usage_words(each.conversation.steps) for each in (original, rerun)],
        aligned_rows=aligned_rows,
        marked_sides=marked_sides,
        turn_title=comparisons.turn_title,
        answer_is_stale=comparisons.answer_is_stale,
        STALE_ANSWER=comparisons.STALE_ANSWER,
        **_TURN_WORDS,
    )


def _verdict(original: Chat, rerun: Chat) -> TonedText:
    try:
        return comparisons.verdict_title(compare_conversations(original.conversation, rerun.conversation))
    except NotReplayableError:
        return TonedText("cannot be compared", "quiet")


def _chat(request: PageRequest, reference: str) -> Chat:
    run = request.runs.run(reference)
    if (chat := request.runs.chat(run)) is None:
        raise HTTPException(404, f"Run {run.id[:8]} is no turn of a conversation.")
    return chat


_TURN_WORDS: dict[str, Any] = {
    "is_resumption": is_resumption,
    "has_stale_input": has_stale_input,
    "STALE_INPUT": comparisons.STALE_INPUT,
}
