"""Signing in with a token. The cookie holds the token itself, so revoking it ends the session."""

from __future__ import annotations

from urllib.parse import urlencode

from starlette.responses import Response

from spanreplay.receiver.statuses import ForbiddenError, UnauthenticatedError
from spanreplay.service.security import token_cookie
from spanreplay.web.pages.errors import status_of
from spanreplay.web.request import PageRequest, own_address, redirect


def page(request: PageRequest) -> Response:
    if request.access.is_open:
        return request.go_back("/")
    return request.render("sign_in.html", fields={"next": request.query.get("next", "/")}, resend=None, problem=None)


def ask_for_token(request: PageRequest) -> Response:
    """Answer a request that has no valid token. A form's fields are kept, to be sent again after signing in."""
    if request.http.method != "POST":
        return redirect("/sign-in?" + urlencode({"next": request.here}))
    return _form_again(request, 401, request.here, None)


def sign_in(request: PageRequest) -> Response:
    secret, resend = request.form.get("token", "").strip(), own_address(request.query.get("resend", ""))
    try:
        token = request.access.admit(secret, "read")
    except (UnauthenticatedError, ForbiddenError) as error:
        return _form_again(request, status_of(error), resend, str(error) if secret else "paste a token first")
    response = redirect(resend, 307) if resend else request.go_back("/")  # on a 307 the browser repeats its POST
    if token:
        # Lax, so that a link to a run from a chat or a ticket opens it. No link changes anything.
        secure = request.service_url.startswith("https:") or request.http.headers.get("origin", "").startswith("https:")
        response.set_cookie(token_cookie(request.http), secret, secure=secure, httponly=True, samesite="lax")
    return response


def sign_out(request: PageRequest) -> Response:
    response = redirect("/sign-in")
    response.delete_cookie(token_cookie(request.http))
    return response


def _form_again(request: PageRequest, status: int, resend: str | None, problem: str | None) -> Response:
    fields = {name: text for name, text in request.form.items() if name != "token"}
    return request.render("sign_in.html", status=status, fields=fields, resend=resend, problem=problem)
