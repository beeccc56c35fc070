"""A browser gives a token once, and gets a cookie in its place."""

import re
import secrets
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from depthsweep.service.api import sessions
from depthsweep.service.api.bodies import RawBody
from depthsweep.service.api.deps import TheService
from depthsweep.service.dashboard.rendering import render

PATH, OUT = "/ui/sign-in", "/ui/sign-out"
router = APIRouter()


def form_for(request: Request) -> Response:
    """In place of the page that was asked for, to which it leads back."""
    # The page adds the query, where someone may have tried the token, and the fragment.
    return _form(quote(request.scope["path"], errors="replace"), wrong=False)


def _form(target: str, *, wrong: bool) -> Response:
    # The style is in the page, since the style sheet is behind the gate too.
    nonce = secrets.token_urlsafe(16)
    values = {"nonce": nonce, "action": PATH, "target": target, "wrong": wrong}
    response = render("sign_in.html", 401, f"'nonce-{nonce}'", **values)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


@router.post(PATH)
def sign_in(service: TheService, request: Request, body: RawBody) -> Response:
    fields = dict(parse_qsl(body.decode(errors="replace")))
    # Only a path of ours: browsers read //host and /\host as other sites.
    local = re.fullmatch(r"(/|(/[\w.~%-]+)+)([?#][!-~]*)?", fields.get("next", ""), re.ASCII)
    target = local[0] if local else "/"
    response = RedirectResponse(target, 303)
    if service.settings.token:
        token = fields.get("token", "").strip().encode()
        if not (user := sessions.holder_of(service, token)):
            return _form(target, wrong=True)
        sessions.start(service, request, response, user, token)
    return response


@router.get(PATH)
def signed_in_already() -> Response:
    return RedirectResponse("/", 303)


@router.post(OUT)
def sign_out(service: TheService, request: Request) -> Response:
    response = RedirectResponse("/", 303)
    sessions.end(service, request, response)
    return response
