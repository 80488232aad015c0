"""What a browser may be made to send by a page on another site."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from spanreplay.errors import UsageError
from spanreplay.service import Network, Service
from spanreplay.service.security import TOKEN_COOKIE, admit
from tests.receiver.transports import http, post
from tests.support.service import new_token


async def page(request):
    try:
        token = await admit(request, "read" if request.method == "GET" else "write")
    except UsageError as error:
        return PlainTextResponse(type(error).__name__, 400)
    return PlainTextResponse(token.name if token else "anyone")


def start(folder):
    routes = [Route("/page", page, methods=["GET", "POST"])]
    return Service(folder / "store.db", Network(allowed_hosts=["Traces.test:443"]), routes=lambda _: routes)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start(tmp_path_factory.mktemp("guard")) as running:
        yield running


@pytest.mark.parametrize("host", ["localhost:1", "LOCALHOST.", "[::1]:4318", "a.localhost", "traces.test", "127.0.0.2"])
def test_names_that_no_one_else_controls_are_served(service, host):
    assert http(service, "GET", "/page", headers={"Host": host}).body == b"anyone"
    assert post(service, {}, headers={"Host": host, "Origin": f"http://{host}"}).code == 200


@pytest.mark.parametrize("host", ["rebound.test:4318", "localhost.rebound.test", "127.0.0.1.test", "a@localhost", ""])
def test_a_name_that_was_pointed_at_this_machine_is_refused(service, host):
    assert http(service, "GET", "/page", headers={"Host": host}).code == 403
    reply = post(service, {}, headers={"Host": host, "Sec-Fetch-Site": "same-origin"})
    assert (reply.code, "--allow-host" in reply.status.message) == (403, True)
    assert http(service, "GET", "/healthz", headers={"Host": host}).code == 200


@pytest.mark.parametrize(
    ("method", "headers", "code"),
    [
        ("POST", {"Origin": "https://elsewhere.test"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:1"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("OPTIONS", {"Origin": "https://elsewhere.test", "Access-Control-Request-Method": "POST"}, 403),
        ("GET", {"Origin": "https://elsewhere.test"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),  # a link was followed
        ("POST", {"Sec-Fetch-Site": "same-origin", "Origin": "null"}, 200),  # a form, under a strict referrer policy
        ("POST", {"Origin": "https://traces.test"}, 200),  # through a proxy that rewrites Host
    ],
)
def test_requests_from_other_origins_are_refused(service, method, headers, code):
    reply = http(service, method, "/page", headers=headers)
    assert (reply.code, "access-control-allow-origin" in reply.headers) == (code, False)


def test_with_tokens_any_name_is_served_and_a_cookie_counts_only_from_our_own_pages(tmp_path):
    with start(tmp_path) as service:
        cookie = {"Cookie": f"{TOKEN_COOKIE}={new_token(service.store, 'read', name='ada')}", "Host": "any.test"}
        service.access.reload()
        assert http(service, "GET", "/page", headers=cookie).body == b"ada"
        assert http(service, "GET", "/page").body == b"UnauthenticatedError"
        assert http(service, "POST", "/page", headers=cookie).body == b"ForbiddenError"
        assert http(service, "GET", "/page", headers=cookie | {"Origin": "http://elsewhere.test"}).code == 403
