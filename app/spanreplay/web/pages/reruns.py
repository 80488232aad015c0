"""Listing, following and stopping the reruns that are under way."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.web.jobs import MOST_AT_ONCE, RerunJob
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.views.timeline import depths

_WORTH_WAITING_SECONDS = 0.3  # a rerun on recorded answers is over by then, and needs no page
_STOPPING_SECONDS = 2.0
_LATEST_STEPS = 12


def under_way_page(request: PageRequest) -> Response:
    return request.render("under_way.html", jobs=request.jobs.under_way(), most=MOST_AT_ONCE)


def progress_page(request: PageRequest) -> Response:
    job = _job(request)
    done = job.done.wait(0 if "part" in request.query else _WORTH_WAITING_SECONDS)
    if done and job.stored_as:
        return redirect(job.comparison_url)
    steps = job.steps()
    latest = list(zip(steps, depths([step.parent for step in steps]), strict=True))[-_LATEST_STEPS:]
    answered = sum(step.kind == "llm" and step.source == "live" and step.end_ns >= job.started_ns for step in steps)
    return request.render(
        "progress.html", job=job, done=done, latest=latest, count=len(steps), answered=answered, wait=job.retry_wait()
    )


def stop(request: PageRequest) -> Response:
    job = _job(request)
    job.stop()
    job.done.wait(_STOPPING_SECONDS)
    return request.go_back(job.url)


def _job(request: PageRequest) -> RerunJob:
    if (job := request.jobs.job(request.path["job"])) is None:
        raise HTTPException(404, "This service no longer follows that rerun. If it ran, it is in the list of runs.")
    return job
