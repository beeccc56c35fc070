"""Tells who is asking: by a token, or by the cookie that a browser got for one.

The cookie is random, and the ledger lists the ones that are signed in. So a sign-in outlasts a
restart, and begins and ends for all services on that ledger at once. It also ends when its user's
token, or the service's, is replaced.
"""

import hmac
import re
import secrets

from starlette.requests import Request
from starlette.responses import Response

from depthsweep.service.api.deps import Service
from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.ledger import sign_ins, users

LIFETIME_SECONDS = 14 * 86_400


def _own_token(service: Service) -> str:
    assert service.settings.token
    return service.settings.token.get_secret_value()


def is_own_token(service: Service, token: bytes) -> bool:
    return hmac.compare_digest(token, _own_token(service).encode())


def holder_of(service: Service, token: bytes) -> User | None:
    if is_own_token(service, token):
        return ADMIN
    return users.with_token_hash(service.db, users.hash_of(token))


def start(service: Service, request: Request, response: Response, user: User, token: bytes) -> None:
    # A proxy may have taken the TLS off, but the browser tells what it used.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    cookie = secrets.token_urlsafe(32)
    token_hash = None if user == ADMIN else users.hash_of(token)
    _forget(service, request)  # The browser is about to drop any cookie that it had.
    sign_ins.add(service.db, _hash_of(service, cookie), token_hash, LIFETIME_SECONDS)
    response.set_cookie(
        _name(request), cookie, LIFETIME_SECONDS, secure=secure, httponly=True, samesite="strict"
    )


def end(service: Service, request: Request, response: Response) -> None:
    """Sign out, so that a copy of the cookie stops working too."""
    _forget(service, request)
    response.delete_cookie(_name(request), httponly=True, samesite="strict")


def signed_in(service: Service, request: Request) -> User | None:
    cookie = request.cookies.get(_name(request))
    return sign_ins.user_of(service.db, _hash_of(service, cookie)) if cookie else None


def _forget(service: Service, request: Request) -> None:
    if service.settings.token and (cookie := request.cookies.get(_name(request))):
        sign_ins.remove(service.db, _hash_of(service, cookie))


def _hash_of(service: Service, cookie: str) -> str:
    return sign_ins.hash_of(cookie, _own_token(service).encode())


def _name(request: Request) -> str:
    """Cookies know no ports, and two services on one host must not sign each other out."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"{sign_ins.COOKIE}-{port[1]}" if port else sign_ins.COOKIE
