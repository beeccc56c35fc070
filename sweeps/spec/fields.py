"""The types of a spec's plain values."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from depthsweep.sweeps.spec.diagnostics import normalize_name
from depthsweep.sweeps.spec.limits import MAX_SEEDS, MAX_TRIALS
from depthsweep.sweeps.spec.scalars import AS_WHOLE, number, seconds, show


def _gpus(value: Any) -> Literal["auto"] | float:
    if isinstance(value, str) and normalize_name(value) == "auto":
        return "auto"
    try:
        gpus = float(number(value))
    except ValueError:
        gpus = -1
    if not (gpus == 0 or 0.01 <= gpus < 1 or (1 <= gpus <= 1024 and gpus.is_integer())):
        raise ValueError(f"write auto, 0, a fraction from 0.01 or whole GPUs, not {show(value)}")
    return gpus


def web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http:// or https:// address")
    if "@" in parts.netloc:
        raise ValueError("cannot hold a user name or password, since a spec is shown to everyone")
    if not url.isprintable() or " " in url or "\\" in url:
        raise ValueError("cannot hold spaces, backslashes or control characters")
    return url


def _one_line(text: str) -> str:
    if not text.strip() or any(c < " " or "\x7f" <= c <= "\x9f" for c in text):
        raise ValueError("should be one line of text")
    return text.strip()


Line = Annotated[str, Field(max_length=200), AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=1, le=10**9), AS_WHOLE]
Trials = Annotated[int, Field(ge=1, le=MAX_TRIALS), AS_WHOLE]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS), AS_WHOLE]
Duration = Annotated[
    float,
    Field(gt=0, le=10**9),
    BeforeValidator(seconds),
    WithJsonSchema({"type": ["string", "number"], "examples": ["90m", "2h"]}),
]
Gpus = Annotated[
    Literal["auto"] | float,
    PlainValidator(_gpus),
    WithJsonSchema({"anyOf": [{"const": "auto"}, {"type": "number", "minimum": 0}]}),
]
