"""The list of experiments, and an experiment's report."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.catalog.digests import DIGESTER
from spanreplay.experiments.records import KIND, load_items
from spanreplay.experiments.report import Report, ReportItem
from spanreplay.experiments.reporting import make_report
from spanreplay.retention import Retention
from spanreplay.store import UnknownTraceError
from spanreplay.web.request import PageRequest, redirect
from spanreplay.wording import experiments as wording
from spanreplay.wording.commands import command_line

ITEMS_A_PAGE = 50
_MOST_GROUPS = 30
_MOST_SKIPPED = 20


def list_page(request: PageRequest) -> Response:
    return request.render("experiments/list.html", experiments=request.store.experiments.find(), wording=wording)


def report_page(request: PageRequest) -> Response:
    stored = request.store.experiments.get(request.path["name"])
    if stored.kind != KIND:
        return _page_of_another_kind(request, stored.name)
    report = make_report(stored, load_items(request.store, stored.name))
    group = next((each for each in report.groups if each.label == request.query.get("group")), None)
    members = set(group.originals) if group else None
    items = [item for item in report.items if members is None or item.original in members]
    start = _first_item(request)
    by_original = {item.original: item for item in report.items}
    return request.render(
        "experiments/report.html",
        report=report,
        wording=wording,
        groups=[(each, by_original[each.originals[0]]) for each in report.groups[:_MOST_GROUPS]],
        group=group,
        items=items[start : start + ITEMS_A_PAGE],
        item_count=len(items),
        start=start,
        before=request.address(start=str(max(start - ITEMS_A_PAGE, 0))) if start else None,
        after=request.address(start=str(start + ITEMS_A_PAGE)) if start + ITEMS_A_PAGE < len(items) else None,
        skipped=report.skipped[:_MOST_SKIPPED],
        comparison=lambda item, rerun=None: _comparison_address(report, item, rerun or item.rerun),
        keep=command_line([["spanreplay", "suite", "add", "tests/cases", "--experiment", report.name]]),
    )


def delete(request: PageRequest) -> Response:
    Retention(request.store, DIGESTER).delete_experiment(request.path["name"])
    return redirect("/experiments")


def _page_of_another_kind(request: PageRequest, name: str) -> Response:
    """A blame is about one run, and is shown with it."""
    if (entry := next(request.store.experiments.entries(name), None)) is None:
        raise UnknownTraceError(f"The run that {name} is about has been deleted.")
    return redirect(f"/runs/{entry.trace_id}/blame?name={quote(name)}")


def _first_item(request: PageRequest) -> int:
    given = request.query.get("start", "0")
    if not (given.isascii() and given.isdecimal() and len(given) < 10):
        raise HTTPException(400, f"A page of items starts at a number, and {given[:40]!r} is none.")
    return int(given)


def _comparison_address(report: Report, item: ReportItem, rerun: str) -> str:
    """The comparison is judged as the experiment judged it."""
    declared = {"by": report.by, "read_only": " ".join(report.read_only), "ignore": " ".join(report.ignore)}
    query = {name: value for name, value in declared.items() if value}
    return f"/compare/{item.trace_id}/{rerun}?{urlencode(query)}"
