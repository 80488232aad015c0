"""Signing in with a token. The cookie holds the token itself, so revoking it ends the session."""

from __future__ import annotations

from starlette.responses import Response

from spanreplay.receiver.statuses import ForbiddenError, UnauthenticatedError
from spanreplay.service.security import TOKEN_COOKIE
from spanreplay.web.pages.errors import status_of
from spanreplay.web.visit import Visit, redirect


def page(visit: Visit) -> Response:
    if visit.access.is_open:
        return visit.go_back("/")
    return visit.render("sign_in.html", next=visit.query.get("next", "/"), problem=None)


def sign_in(visit: Visit) -> Response:
    secret = visit.form.get("token", "").strip()
    try:
        token = visit.access.admit(secret, "read")
    except (UnauthenticatedError, ForbiddenError) as error:
        problem = str(error) if secret else "paste a token first"
        return visit.render("sign_in.html", status=status_of(error), next=visit.form.get("next", "/"), problem=problem)
    response = visit.go_back("/")
    if token:
        # Lax, so that a link to a run from a chat or a ticket opens it. No link changes anything.
        secure = visit.service_url.startswith("https:") or visit.request.headers.get("origin", "").startswith("https:")
        response.set_cookie(TOKEN_COOKIE, secret, secure=secure, httponly=True, samesite="lax")
    return response


def sign_out(visit: Visit) -> Response:
    response = redirect("/sign-in")
    response.delete_cookie(TOKEN_COOKIE)
    return response
