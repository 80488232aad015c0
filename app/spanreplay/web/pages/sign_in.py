"""Signing in with a token. The cookie holds the token itself, so revoking it ends the session."""

from __future__ import annotations

from starlette.responses import Response

from spanreplay.receiver.statuses import ForbiddenError, UnauthenticatedError
from spanreplay.service.security import TOKEN_COOKIE
from spanreplay.web.pages.errors import status_of
from spanreplay.web.request import PageRequest, redirect


def page(request: PageRequest) -> Response:
    if request.access.is_open:
        return request.go_back("/")
    return request.render("sign_in.html", next=request.query.get("next", "/"), problem=None)


def sign_in(request: PageRequest) -> Response:
    secret = request.form.get("token", "").strip()
    try:
        token = request.access.admit(secret, "read")
    except (UnauthenticatedError, ForbiddenError) as error:
        problem = str(error) if secret else "paste a token first"
        return request.render(
            "sign_in.html", status=status_of(error), next=request.form.get("next", "/"), problem=problem
        )
    response = request.go_back("/")
    if token:
        # Lax, so that a link to a run from a chat or a ticket opens it. No link changes anything.
        secure = request.service_url.startswith("https:") or request.http.headers.get("origin", "").startswith("https:")
        response.set_cookie(TOKEN_COOKIE, secret, secure=secure, httponly=True, samesite="lax")
    return response


def sign_out(request: PageRequest) -> Response:
    response = redirect("/sign-in")
    response.delete_cookie(TOKEN_COOKIE)
    return response
