"""Tells who is asking: by a token, or by the cookie that a browser got for one.

The cookie holds its own expiry, and its signature depends on the user's token. Nothing is stored,
so it outlasts a restart, and it ends when that token, or the service's, is replaced.
"""

import hmac
import re
import time

from starlette.requests import Request
from starlette.responses import Response

from depthsweep.service.api.deps import Service
from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.ledger import users

LIFETIME_SECONDS = 14 * 86_400
# The format's version comes first. Version 1 names no user, and is the admin's.
_COOKIE = re.compile(r"(?P<claim>(?:1|2\.(?P<name>[\w.-]+))\.(?P<expiry>\d{1,12}))\.\w{64}", re.A)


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
    expiry = round(time.time()) + LIFETIME_SECONDS
    if user == ADMIN:
        value = _signed(service, f"1.{expiry}", "")
    else:
        value = _signed(service, f"2.{user.name}.{expiry}", users.hash_of(token))
    response.set_cookie(
        _name(request), value, LIFETIME_SECONDS, secure=secure, httponly=True, samesite="strict"
    )


def end(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), httponly=True, samesite="strict")


def signed_in(service: Service, request: Request) -> User | None:
    found = _COOKIE.fullmatch(request.cookies.get(_name(request), ""))
    if found is None or int(found["expiry"]) <= time.time():
        return None
    token_hash = users.token_hash_of(service.db, found["name"]) if found["name"] else ""
    if token_hash is None:
        return None
    if not hmac.compare_digest(found[0], _signed(service, found["claim"], token_hash)):
        return None
    return users.with_token_hash(service.db, token_hash) if token_hash else ADMIN


def _signed(service: Service, claim: str, token_hash: str) -> str:
    key = _own_token(service) + token_hash
    signature = hmac.digest(key.encode(), f"depthsweep sign-in {claim}".encode(), "sha256")
    return f"{claim}.{signature.hex()}"


def _name(request: Request) -> str:
    """Cookies know no ports, and two services on one host must not sign each other out."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"depthsweep-{port[1]}" if port else "depthsweep"
