"""A console on loopback, and its pages as a browser without scripts has them."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser

import httpx2

from spanreplay.service import Service
from spanreplay.web import Console
from tests.support.service import wait_until

_PLAIN_HTTP = {"trust_env": False, "timeout": 60, "verify": False}  # loading the certificates takes 30 ms
_VOID = {"meta", "link", "img", "input", "br"}


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def raw_text(self):
        return "".join(child if isinstance(child, str) else child.raw_text for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    def descendants(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def all(self, selector):
        """`tag`, `.class`, `tag.class.class`, and any of them beneath another."""
        first, _, rest = selector.partition(" ")
        tag, *classes = first.split(".")
        found = [
            each
            for each in self.descendants()
            if tag in ("", each.tag) and set(classes) <= set(each.attributes.get("class", "").split())
        ]
        return [inner for each in found for inner in each.all(rest)] if rest else found

    def texts(self, selector):
        return [each.text for each in self.all(selector)]

    def link(self, words):
        return next(each.attributes["href"] for each in self.all("a") if words in each.text)

    def values(self):
        """What a browser would send for this form."""
        sent = {each.attributes["name"]: each.raw_text[1:].replace("\n", "\r\n") for each in self.all("textarea")}
        for each in self.all("input"):
            if each.attributes.get("type") not in ("radio", "checkbox") or "checked" in each.attributes:
                sent[each.attributes["name"]] = each.attributes.get("value", "on")
        for each in self.all("select"):
            options = each.all("option")
            chosen = next((option for option in options if "selected" in option.attributes), options[0])
            sent[each.attributes["name"]] = chosen.attributes["value"]
        return sent


class Page(Element, HTMLParser):
    def __init__(self, response):
        Element.__init__(self, "page", {})
        HTMLParser.__init__(self)
        self.response, self.status, self.path, self._open = response, response.status_code, response.url.path, [self]
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self._open[-1].children.append(element)
        if tag not in _VOID:
            self._open.append(element)

    def handle_endtag(self, tag):
        while any(element.tag == tag for element in self._open) and self._open.pop().tag != tag:
            pass

    def handle_data(self, data):
        self._open[-1].children.append(data)


@dataclass
class Site:
    service: Service
    console: Console
    client: httpx2.Client

    @property
    def store(self):
        return self.service.store

    @property
    def url(self):
        return self.service.http_endpoint

    def get(self, path, **query):
        return Page(self.client.get(path, params=query or None))

    def post(self, path, **form):
        return Page(self.client.post(path, data=form))

    def fork(self, trace_id, step, action="rerun", **edits):
        """Send the form for a fork with these fields edited."""
        here = f"/runs/{trace_id}/steps/{step}"
        return self.post(f"{here}/{action}", **self.get(f"{here}/fork").all("form.fork")[0].values() | edits)

    def outcome(self, page):
        """The page that a rerun's progress ends in."""
        if page.all("progress"):
            wait_until(lambda: not self.get(page.path).all("progress"))
            return self.get(page.path)
        return page

    def rerun(self, trace_id, step, **edits):
        return self.outcome(self.fork(trace_id, step, **edits))


@contextmanager
def open_console(store, jobs=lambda _: (), **options):
    console = Console(**options)
    with (
        Service(store, routes=console.routes, jobs=jobs) as service,
        console,
        httpx2.Client(base_url=service.http_endpoint, follow_redirects=True, **_PLAIN_HTTP) as client,
    ):
        client.headers["Accept"] = "text/html"
        yield Site(service, console, client)
