"""The request that a page handler takes, with helpers to render and redirect."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from spanreplay.errors import UsageError
from spanreplay.receiver.access import Access
from spanreplay.recording import Step
from spanreplay.recording.report import step_at
from spanreplay.service import Service
from spanreplay.store.sql.store import SqlStore
from spanreplay.store.tokens import Scope, Token
from spanreplay.web.jobs import RerunJobs
from spanreplay.web.run_cache import Run, RunCache
from spanreplay.web.templating import TEMPLATES

_LARGEST_FORM = 16 * 2**20
_MOST_FIELDS = 1000
# These need their whole template.
_LAYOUT_BLOCKS = (
    "title",
    "head",
    "layout",
    "navigation",
    "content",
    "tab",
    "columns",
    "gaps",
    "totals",
    "reruns",
)
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


@dataclass
class PageRequest:
    http: Request
    service: Service
    runs: RunCache
    jobs: RerunJobs
    token: Token | None = None  # None also where the service asks for none
    is_admitted: bool = False  # it may read, so the page's frame may tell of reruns
    form: Mapping[str, str] = field(default_factory=dict)
    abandoned: threading.Event = field(default_factory=threading.Event)  # set when the browser stops waiting

    @property
    def access(self) -> Access:
        return self.service.access

    @property
    def store(self) -> SqlStore:
        return self.runs.store

    @property
    def path(self) -> Mapping[str, str]:
        return self.http.path_params

    @property
    def query(self) -> Mapping[str, str]:
        return self.http.query_params

    @property
    def here(self) -> str:
        return self.address()

    @property
    def service_url(self) -> str:
        """The service's URL as the browser sees it, which may be through a proxy that adds TLS."""
        url = self.http.base_url
        secure = self.http.headers.get("x-forwarded-proto") == "https"
        return f"{'https' if secure else url.scheme}://{url.netloc}"

    def address(self, **changed: str | None) -> str:
        """Return this page's address with these query values changed. Empty values are left out."""
        changed = {"part": None} | changed
        kept = [(name, value) for name, value in self.http.query_params.multi_items() if name not in changed]
        query = urlencode([(name, value) for name, value in (*kept, *changed.items()) if value])
        return quote(self.http.scope["path"]) + (query and f"?{query}")

    def may(self, scope: Scope) -> bool:
        return self.token is None or self.token.allows(scope)

    def run(self) -> Run:
        return self.runs.run(self.path["trace"])

    def step(self, run: Run, number: str | None = None) -> Step:
        """Return the run's step with this number, by default the one in the path."""
        number = number or self.path["step"]
        try:
            return step_at(run.recording, int(number))
        except ValueError:
            raise HTTPException(404, f"A step has a number, and {number[:40]!r} is none.") from None
        except UsageError as error:
            raise HTTPException(404, str(error)) from None

    def render(self, template: str, /, *, status: int = 200, **values: object) -> Response:
        """Render a template, or with `?part=NAME` only that block of it, for a script to swap in."""
        page, part = TEMPLATES.get_template(template), self.query.get("part", "")
        values |= {"request": self, "whole": "whole" in self.query}
        if part in _LAYOUT_BLOCKS or part not in page.blocks:
            return HTMLResponse(page.render(values), status)
        return HTMLResponse("".join(page.blocks[part](page.new_context(values))), status)

    def go_back(self, otherwise: str) -> Response:
        """Redirect to the form's `next` field, if that is an address of this console."""
        wanted = self.form.get("next") or self.query.get("next") or ""
        return redirect(own_address(wanted) or otherwise)


def own_address(address: str) -> str | None:
    """Return the address if it is a path on this console, and so safe to redirect to."""
    return address if _OWN_ADDRESS.fullmatch(address) else None


def redirect(address: str, status: int = 303) -> Response:
    return RedirectResponse(address, status)


async def read_form(http: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, "A form can hold 16 MiB. Use the command line for more.")
    if body and not http.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        raise HTTPException(415, "This address takes a form. Programs use /api/v1.")
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise UsageError("The form cannot be read. Load its page again, and send it once more.") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}
