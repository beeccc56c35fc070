"""A browser's sign-in: a cookie that holds its own expiry, signed with the token.

Nothing is stored, so it outlasts a restart, and a new token ends every one.
"""

import hmac
import re
import time

from starlette.requests import Request
from starlette.responses import Response

LIFETIME_SECONDS = 14 * 86_400


def start(request: Request, response: Response, token: str) -> None:
    # A proxy may have taken the TLS off, but the browser tells what it used.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    value = _signed(token, str(round(time.time()) + LIFETIME_SECONDS))
    response.set_cookie(
        _name(request), value, LIFETIME_SECONDS, secure=secure, httponly=True, samesite="strict"
    )


def end(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), httponly=True, samesite="strict")


def is_signed_in(request: Request, token: str) -> bool:
    found = re.fullmatch(r"1\.([0-9]{1,12})\.[0-9a-f]{64}", request.cookies.get(_name(request), ""))
    if found is None:
        return False
    return hmac.compare_digest(found[0], _signed(token, found[1])) and int(found[1]) > time.time()


def _signed(token: str, expiry: str) -> str:
    claim = f"1.{expiry}"  # The format's version comes first.
    signature = hmac.digest(token.encode(), f"depthsweep sign-in {claim}".encode(), "sha256")
    return f"{claim}.{signature.hex()}"


def _name(request: Request) -> str:
    """Cookies know no ports, and two services on one host must not sign each other out."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"depthsweep-{port[1]}" if port else "depthsweep"
