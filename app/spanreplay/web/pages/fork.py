"""The fork form, its preview, and starting the rerun."""

from __future__ import annotations

import shlex

from starlette.responses import Response

from spanreplay.errors import SpanreplayError
from spanreplay.providers.services import SERVICES
from spanreplay.web.jobs import ANY_KEY, LiveOffError
from spanreplay.web.pages.errors import status_of
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.run_cache import Run
from spanreplay.web.views.fork_form import ForkForm


def page(request: PageRequest) -> Response:
    """Show the form. A POST only previews the edits."""
    run = request.run()
    return _render(request, run, _form(request, run))


def rerun(request: PageRequest) -> Response:
    run = request.run()
    form = _form(request, run)
    try:
        job = request.jobs.start(form.fork(request.store), form.options(), form.edits)
    except SpanreplayError as error:
        return _render(request, run, form, error)
    return redirect(f"/reruns/{job.id}")


def _form(request: PageRequest, run: Run) -> ForkForm:
    live = request.jobs.budget is not None and not run.recording.blocking_gaps("live")
    earlier = request.jobs.job(request.query.get("again", ""))
    sent = earlier.edits if earlier else request.form
    return ForkForm(run.recording, request.step(run), sent, mode="live" if live else "recorded")


def _render(request: PageRequest, run: Run, form: ForkForm, refusal: SpanreplayError | None = None) -> Response:
    problem, destination = refusal, None
    try:
        # Checking a live rerun tells of the service's providers and keys, which is not for every reader.
        if problem is None and request.may("write"):
            destination = request.jobs.check(form.fork(request.store), form.options())
    except SpanreplayError as error:
        problem = error
    return request.render(
        "fork.html",
        status=status_of(refusal) if refusal else 200,
        run=run,
        form=form,
        problem=problem,
        live_is_off=isinstance(problem, LiveOffError),
        destination=destination,
        command=_command(request, form),
        providers=[(service.option, service.option) for service in SERVICES],
    )


def _command(request: PageRequest, form: ForkForm) -> str:
    budget, model_url, store = request.jobs.budget, request.jobs.model_url, ("--store", request.service_url)
    if budget is None or form.values["mode"] == "recorded":
        return form.command(store)
    server = f"OPENAI_BASE_URL={shlex.quote(model_url)} \\\nOPENAI_API_KEY={ANY_KEY} \\\n" if model_url else ""
    prices = (("--price", price) for price in request.jobs.prices)
    return server + form.command(("--max-cost", f"{budget.limit:g}"), *prices, store)
