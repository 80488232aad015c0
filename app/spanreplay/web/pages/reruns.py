"""Following and stopping a rerun that is under way."""

from __future__ import annotations

from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.web.jobs import RerunJob
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.views.timeline import depths

_WORTH_WAITING_SECONDS = 0.3  # a rerun on recorded answers is over by then, and needs no page
_LATEST_STEPS = 12


def progress_page(request: PageRequest) -> Response:
    job = _job(request)
    done = job.done.wait(_WORTH_WAITING_SECONDS)
    if done and job.stored_as:
        declared = f"?{urlencode({'read_only': ' '.join(job.read_only)})}" if job.read_only else ""
        return redirect(f"/compare/{job.original_id}/{job.stored_as}{declared}")
    steps = job.steps()
    latest = list(zip(steps, depths([step.parent for step in steps]), strict=True))[-_LATEST_STEPS:]
    answered = sum(step.kind == "llm" and step.source == "live" and step.end_ns >= job.started_ns for step in steps)
    return request.render("progress.html", job=job, done=done, latest=latest, count=len(steps), answered=answered)


def stop(request: PageRequest) -> Response:
    job = _job(request)
    job.stop()
    return redirect(f"/reruns/{job.id}")


def _job(request: PageRequest) -> RerunJob:
    if (job := request.jobs.job(request.path["job"])) is None:
        raise HTTPException(404, "This service no longer follows that rerun. If it ran, it is in the list of runs.")
    return job
