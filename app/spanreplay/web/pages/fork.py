"""The fork form, its preview, and starting the rerun."""

from __future__ import annotations

from collections.abc import Mapping

from starlette.responses import Response

from spanreplay.errors import SpanreplayError
from spanreplay.providers.services import SERVICES
from spanreplay.recording import Mode, Step
from spanreplay.replay.engine.budget import BudgetError
from spanreplay.replay.engine.scheduler import SchedulerFullError
from spanreplay.web.jobs import ANY_KEY, LiveOffError
from spanreplay.web.pages.errors import status_of
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.run_cache import Chat, Run
from spanreplay.web.views.fork_form import ForkForm
from spanreplay.wording.commands import shell_word

_MOST_UNPRICED_CALLS = 50


def page(request: PageRequest) -> Response:
    """Show the form. A POST only previews the edits, or brings them along from another step's form."""
    run = request.run()
    sent = request.form or {"conversation": request.query.get("conversation", "")}
    form = _form(request, run, request.step(run), sent)
    edits: Mapping[str, str] | None = None
    left_behind = None
    if other_step := request.query.get("from"):
        other = _form(request, run, request.step(run, other_step), request.form)
        edits = form.edits_from(other)
        left_behind = other.step if "result" in other.changed else None
    elif job := request.jobs.job(request.query.get("again", "")):
        edits = job.edits
    elif rerun_id := request.query.get("like"):
        lineage = request.runs.run(rerun_id).recording.lineage
        if lineage and (edits := form.edits_for(lineage)):
            edits = {**sent, **edits}
    if edits is not None:
        form = _form(request, run, form.step, edits)
    return _render(request, run, form, left_behind=left_behind)


def rerun(request: PageRequest) -> Response:
    run = request.run()
    form = _form(request, run, request.step(run), request.form)
    started_by = request.token.name if request.token else None
    try:
        job = request.jobs.start(form.fork(request.store), form.options(), form.edits, started_by)
    except SpanreplayError as error:
        return _render(request, run, form, refusal=error)
    return redirect(job.url)


def edit_address(request: PageRequest, original: Run, rerun: Run) -> str | None:
    """Return the address of the form, filled as it was for a rerun. None if the form cannot spell its change."""
    if job := request.jobs.job_that_made(rerun.id):  # it also has the options, which are not stored
        return job.edit_url
    if (lineage := rerun.recording.lineage) is None or not original.recording.agents:
        return None
    step = original.recording.steps[original.step_forked_by(lineage) or original.recording.agents[0].index]
    if ForkForm(original.recording, step, {}, mode=lineage.mode).edits_for(lineage) is None:
        return None
    return f"{original.url}/steps/{step.index}/fork?like={rerun.id}"


def conversation_edit_address(request: PageRequest, original: Chat, rerun: Chat) -> str | None:
    """Return the same for a conversation's rerun: the form of the turn at its fork, set to go on from there."""
    if job := request.jobs.job_that_made(rerun.id):
        return job.edit_url
    lineages = {turn.trace_id: turn.lineage for turn in rerun.conversation.turns if turn.lineage}
    forked = next((turn_id for turn_id, each in lineages.items() if each.fork_span_id), next(iter(lineages)))
    parent_id = lineages.pop(forked).parent_trace_id
    edits_other_turns = any(each.change and each.change.of_one_run.described for each in lineages.values())
    if edits_other_turns or parent_id not in original.conversation.trace_ids:
        return None
    address = edit_address(request, request.runs.run(parent_id), request.runs.run(forked))
    return address and f"{address}&conversation=on"


def _form(request: PageRequest, run: Run, step: Step, sent: Mapping[str, str]) -> ForkForm:
    mode: Mode = "live" if request.jobs.budget is not None and not run.recording.blocking_gaps("live") else "recorded"
    return ForkForm(run.recording, step, sent, mode=mode, chat=request.runs.chat(run))


def _render(
    request: PageRequest,
    run: Run,
    form: ForkForm,
    *,
    refusal: SpanreplayError | None = None,
    left_behind: Step | None = None,
) -> Response:
    problem, destination = refusal, None
    try:
        # Checking a live rerun tells of the service's providers and keys, which is not for every reader.
        if problem is None and request.may("write"):
            destination = request.jobs.check(form.fork(request.store), form.options())
    except SpanreplayError as error:
        problem = error
    # Prices are checked before the budget and the scheduler are.
    priced = destination is not None or isinstance(problem, BudgetError | SchedulerFullError)
    return request.render(
        "fork.html",
        status=status_of(refusal) if refusal else 200,
        run=run,
        form=form,
        problem=problem,
        refused=refusal is not None,
        is_mistake=not isinstance(problem, LiveOffError | BudgetError | SchedulerFullError),
        is_full=isinstance(problem, SchedulerFullError),
        left_behind=left_behind,
        destination=destination,
        command=_command(request, form, priced=priced),
        providers=[(service.option, service.option) for service in SERVICES],
    )


def _command(request: PageRequest, form: ForkForm, *, priced: bool) -> str:
    """Spell the equal command. `--max-cost` is refused for a model with no price, so then it caps the calls."""
    budget, model_url, store = request.jobs.budget, request.jobs.model_url, ("--store", request.service_url)
    if budget is None or form.values["mode"] == "recorded":
        return form.command(store)
    server = f"OPENAI_BASE_URL={shell_word(model_url)} \\\nOPENAI_API_KEY={ANY_KEY} \\\n" if model_url else ""
    prices = (("--price", price) for price in request.jobs.prices)
    cap = ("--max-cost", f"{budget.limit:g}") if priced else ("--max-calls", str(_MOST_UNPRICED_CALLS))
    return server + form.command(cap, *prices, store)
