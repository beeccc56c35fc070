"""Guesses from a setting's name and default whether to vary it, and over which values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

MOST_VARIED, _MOST_GUESSED, _MOST_SUGGESTED = 6, 3, 12
_MOST_CHOICES = 5
"""Of a longer list, as a library has, many need further settings."""
Range = dict[str, Any]

_OF_THE_RUN = re.compile(
    r"\b(seed|state|epochs?|steps?|timesteps|iters?|iterations?|episodes?|rounds?|updates|patience"
    r"|workers?|jobs|threads|procs?|gpus?|devices?|cuda|rank|world|nodes|port|precision|verbose"
    r"|verbosity|log|logging|logs|print|save|checkpoint|ckpt|interval|every|freq|frequency|timeout"
    r"|test|eval|val|valid|validation|split|folds?|classes|labels|vocab|samples|examples|points"
    r"|input|output|in|out|image|img|limit|id|version|resume|start|debug|prefetch|hub|length|len)\b"
)
"""These set a run's length, its place or its data. A result under another value is no rival."""


@dataclass(frozen=True)
class Setting:
    name: str
    default: int | float | str
    choices: Sequence[int | float | str] = ()
    flags: Sequence[str] = ()
    arrives_as_text: bool = False
    """Whether the script would get a number as text, as its option has no type."""


@dataclass(frozen=True)
class Guess:
    name: str
    entry: Range
    why: str
    is_varied: bool


def _round(value: float) -> float:
    return float(f"{value:.3g}")


def _times(factor: float, most: float = float("inf")) -> Callable[[Any], Range | None]:
    def around(default: Any) -> Range | None:
        if type(default) is str or default <= 0:
            return None
        high = default * factor if default >= most else min(most, default * factor)
        low, high = _round(default / factor), _round(high)
        return {"min": low, "max": high, "distribution": "log_uniform_values"}

    return around


def _penalty(default: Any) -> Range | None:
    return {"values": [0.0, 1e-5, 1e-4, 1e-3, 1e-2]} if default == 0 else _times(10)(default)


def _share(margin: float, least: float, most: float) -> Callable[[Any], Range | None]:
    def around(default: Any) -> Range | None:
        if type(default) is str or not least <= default <= most:
            return None
        return {
            "min": _round(max(least, default - margin)),
            "max": _round(min(most, default + margin)),
        }

    return around


def _near_one(default: Any) -> Range | None:
    if type(default) is str or not 0 <= default < 1:
        return None
    gaps = (_round((1 - default) * factor) for factor in (2, 0.5, 0.2))
    others = [round(max(0.0, 1 - gap), 9) for gap in gaps] if default else [0.5, 0.9]
    return {"values": sorted({float(default), *others})}


def _half_and_double(default: Any) -> Range | None:
    if type(default) is not int or default < 1:
        return None
    return {"values": [1, 2, 4] if default == 1 else [default // 2, default, default * 2]}


_KINDS: list[tuple[str, str, Callable[[Any], Range | None]]] = [
    (
        r"((base|init|initial|max|peak|actor|critic|policy|q|\w*optim\w*|g|d) )?(lr|learning rate)"
        r"( init| [gd])?|eta",
        "a learning rate: from a tenth to ten times its default",
        _times(10, most=1),
    ),
    (
        r"weight decay|wd|l2( reg| penalty)?|reg( lambda| alpha)?",
        "a penalty: over several powers of ten",
        _penalty,
    ),
    (r"c", "a penalty's inverse: from a tenth to ten times its default", _times(10)),
    (
        r"(\w+ )?(dropout|drop path|drop)( rate| prob| p)?|p drop(out)?",
        "a dropout rate: within 0.2 of its default",
        _share(0.2, 0.0, 0.9),
    ),
    (
        r"((n|num) )?(hidden|hid|width|units|embd|emb|embed|embedding|filters|leaves)"
        r"( size| dim| units| channels| features)?|nhid|emsize|d model|dim|(hidden|model) width",
        "a width: half and twice its default",
        _half_and_double,
    ),
    (
        r"((n|num|max) )?(hidden )?(layers?|depth|blocks)|nlayers",
        "a depth: half and twice its default",
        _half_and_double,
    ),
    (
        r"((per device )?train |mini ?)?batch ?size|bs",
        "a batch size: half and twice its default",
        _half_and_double,
    ),
    (r"momentum|(adam )?beta ?1|gae lambda", "a decay rate: nearer to 1, and further", _near_one),
    (r"subsample|colsample by\w+", "a share: within 0.3 of its default", _share(0.3, 0.1, 1.0)),
    (
        r"(n|num) (estimators|trees|neighbors)|min (samples (leaf|split)|child weight)",
        "a count: half and twice its default",
        _half_and_double,
    ),
]
"""The likeliest to matter come first."""
_METHODS = re.compile(r"optim(izer)?|opt|(lr )?schedule(r)?( type)?|act(ivation)?( fn)?|kernel")


def guesses(settings: Sequence[Setting]) -> list[Guess]:
    """The settings to vary, and then some that the user may want to."""
    ranked = sorted(filter(None, map(_guess, settings)), key=lambda pair: pair[0])
    known = [guess for _, guess in ranked if guess.is_varied]
    others = [guess for _, guess in ranked if not guess.is_varied]
    typeless = {setting.name for setting in settings if setting.arrives_as_text}
    # With no usual name among them, a spec that varies nothing would be of no use.
    varied = known[:MOST_VARIED] or [g for g in others if g.name not in typeless][:_MOST_GUESSED]
    rest = [guess for guess in (*known, *others) if guess not in varied][:_MOST_SUGGESTED]
    return [Guess(g.name, g.entry, g.why, g in varied) for g in (*varied, *rest)]


def count_known(settings: Sequence[Setting]) -> int:
    return sum(guess.is_varied for _, guess in filter(None, map(_guess, settings)))


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[a-z0-9]+", spaced.lower()))


def _guess(setting: Setting) -> tuple[int, Guess] | None:
    """With its place among the others."""
    name, default = setting.name, setting.default
    group, _, last = name.rpartition(".")
    words = _words(last)
    kinds = (k for k, (pattern, *_) in enumerate(_KINDS) if re.fullmatch(pattern, words))
    place = None if _OF_THE_RUN.search(_words(group)) else next(kinds, None)
    if place is None and _OF_THE_RUN.search(_words(name)):
        return None
    entry = None if place is None else _KINDS[place][2](default)
    is_known, why = bool(entry), _KINDS[place or 0][1]
    if len(setting.choices) > 1 and default in setting.choices:
        is_known |= bool(_METHODS.fullmatch(words)) and len(setting.choices) <= _MOST_CHOICES
        entry, why = {"values": list(setting.choices)}, "the option's own choices"
    elif not entry and type(default) is float and 0.9 <= default < 1:
        entry, why = _near_one(default), "its meaning is not known: nearer to 1, and further"
    elif not entry:
        entry = _half_and_double(default) or _times(2, most=1)(default)
        why = "its meaning is not known: from half to twice its default"
    if not entry:
        return None
    if setting.arrives_as_text and type(default) is not str:
        is_known, why = False, "give its option a type first, or the script gets text"
    place = len(_KINDS) if place is None else place
    return place, Guess(name, entry | {"default": default}, why, is_known)
