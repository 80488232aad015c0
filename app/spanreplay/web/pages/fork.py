"""Fork here: the form, what it would do, and starting it."""

from __future__ import annotations

import shlex

from starlette.responses import Response

from spanreplay.errors import SpanreplayError
from spanreplay.providers.services import SERVICES
from spanreplay.web.library import Run
from spanreplay.web.pages.errors import status_of
from spanreplay.web.reruns import ANY_KEY, LiveOffError
from spanreplay.web.views.fork_form import ForkForm
from spanreplay.web.visit import Visit, redirect


def page(visit: Visit) -> Response:
    """Posted to, it only shows what the edits would do."""
    run = visit.run()
    return _render(visit, run, _form(visit, run))


def rerun(visit: Visit) -> Response:
    run = visit.run()
    form = _form(visit, run)
    try:
        job = visit.reruns.start(form.fork(visit.store), form.options(), form.edits)
    except SpanreplayError as error:
        return _render(visit, run, form, error)
    return redirect(f"/reruns/{job.id}")


def _form(visit: Visit, run: Run) -> ForkForm:
    live = visit.reruns.budget is not None and not run.recording.blocking_gaps("live")
    earlier = visit.reruns.job(visit.query.get("again", ""))
    sent = earlier.edits if earlier else visit.form
    return ForkForm(run.recording, visit.step(run), sent, mode="live" if live else "recorded")


def _render(visit: Visit, run: Run, form: ForkForm, refusal: SpanreplayError | None = None) -> Response:
    problem, destination = refusal, None
    try:
        # Checking a live rerun tells of the service's providers and keys, which is not for every reader.
        if problem is None and visit.may("write"):
            destination = visit.reruns.check(form.fork(visit.store), form.options())
    except SpanreplayError as error:
        problem = error
    return visit.render(
        "fork.html",
        status=status_of(refusal) if refusal else 200,
        run=run,
        form=form,
        problem=problem,
        live_is_off=isinstance(problem, LiveOffError),
        destination=destination,
        command=_command(visit, form),
        providers=[(service.option, service.option) for service in SERVICES],
    )


def _command(visit: Visit, form: ForkForm) -> str:
    budget, model_url, store = visit.reruns.budget, visit.reruns.model_url, ("--store", visit.service_url)
    if budget is None or form.values["mode"] == "recorded":
        return form.command(store)
    server = f"OPENAI_BASE_URL={shlex.quote(model_url)} \\\nOPENAI_API_KEY={ANY_KEY} \\\n" if model_url else ""
    prices = (("--price", price) for price in visit.reruns.prices)
    return server + form.command(("--max-cost", f"{budget.limit:g}"), *prices, store)
