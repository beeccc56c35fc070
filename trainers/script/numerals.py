"""Writes out numbers that are printed for people, such as `160,000` and `1.2 M`."""

import re
from decimal import Decimal

_THOUSANDS = re.compile(r"(?<![\w.,])[1-9]\d{0,2}(?:[,_]\d{3})+(?![,_]?\d)")
_POWERS = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "g": 9, "billion": 9, "t": 12}
_SHORT_COUNT = re.compile(
    # Only after a count's name, since an `m` may be minutes or metres, and a `B` bytes.
    r"((?<![a-z])(?:n?params?|parameters|weights|flops|macs|tokens|samples|examples|frames|count|"
    r"(?:time)?steps?|model.size(?!\W*[\d.]+ ?B)|(?:n|num)_[a-z]+)(?:_total|_trainable)?"
    r"""['"]?[\s:=|│'"]{1,40})(\d+(?:\.\d+)?)"""
    r"(?: ?(thousand|million|billion|(?-i:[kKMBGT]))(?:flops?|macs?)?|([mb]))"
    r"(?![\w-]| ?[=:]| +\d)",
    re.IGNORECASE,
)


def without_thousands(text: str) -> str:
    return _THOUSANDS.sub(lambda found: re.sub("[,_]", "", found[0]), text)


def with_whole_counts(text: str) -> str:
    def written_out(found: re.Match[str]) -> str:
        power = _POWERS[(found[3] or found[4]).lower()]
        return f"{found[1]}{Decimal(found[2]).scaleb(power):f}"

    return _SHORT_COUNT.sub(written_out, text)
