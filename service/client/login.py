"""The address and the token that `depthsweep login` keeps for the client."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from platformdirs import user_config_path
from pydantic import BaseModel, ValidationError

from depthsweep.sweeps.domain.errors import BadInput, Mistake

DEFAULT_URL = "http://127.0.0.1:8000"


class Login(BaseModel):
    version: Literal[1] = 1
    url: str
    token: str | None = None


def file() -> Path:
    return user_config_path("depthsweep", appauthor=False) / "login.json"


def save(login: Login) -> None:
    file().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file().parent, delete=False) as draft:  # Mode 600.
        draft.write(login.model_dump_json())
    Path(draft.name).replace(file())


def _stored() -> Login:
    try:
        return Login.model_validate_json(file().read_bytes())
    except FileNotFoundError:
        return Login(url=DEFAULT_URL)
    except (OSError, ValidationError):  # Its text could quote the token.
        raise BadInput(Mistake("", f"cannot read {file()}; run `depthsweep login` again")) from None


def renew(url: str | None, token: str) -> bool:
    """Keep `token` in place of the stored one, if requests to `url` have been using that."""
    is_in_use = file().exists() and resolve(url, None) == _stored()
    if is_in_use:
        save(Login(url=_stored().url, token=token))
    return is_in_use


def full_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def names_a_service() -> bool:
    """Whether the user has chosen a service for every command, by a variable or a login."""
    is_set = os.environ.get("DEPTHSWEEP_URL") or os.environ.get("DEPTHSWEEP_TOKEN")
    return bool(is_set) or file().exists()


def resolve(url: str | None, token: str | None) -> Login:
    """What is given, else the environment's, else what is stored. That token goes nowhere else."""
    url = url or os.environ.get("DEPTHSWEEP_URL")
    token = os.environ.get("DEPTHSWEEP_TOKEN") or None if token is None else token
    if url and token is not None:
        return Login(url=full_url(url), token=token)
    stored = _stored()
    url = full_url(url or stored.url)
    return Login(url=url, token=token or (stored.token if url == stored.url else None))
