"""Notices a script that pins its seed, so that its replicates would be copies of one run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from depthsweep.trainers.script.sources import Line, Sources

_LIBRARIES = ("random", "numpy", "torch")
"""Of two that a script draws from, the later is the likelier to be its training's."""
_LARGEST_OFFSET = 100_000
"""Scripts add a rank or an epoch to a seed, and choose small constants."""
_MODULI = (*(10**k for k in range(3, 10)), *(2**k - d for k in range(10, 31) for d in (0, 1)))
_SEEDS_UNSEEN = (
    r"""(?:random_state|seed)["']?[ \t]*[=:][ \t]*(?:int\()?[\w.\["']*seed\b(?![ \t]*\()"""
    r"|(?:key|set_seed)\(\S*[.\[]\S*seed"
)
"""Code that hands a seed on to a generator that no adapter hears."""
_DRAWS_A_NAME = r"(?:(?:name|\bid|_id|dir|port|tag|suffix)\w* *=|\.join\().*random\.\w+\("


@dataclass
class _Stream:
    name: str
    library: str
    shared: bool
    value: Any
    lines: list[Line]
    may_be_chance: bool
    is_for_data: bool
    beside: list[str | None]
    """The global streams that had been seeded before it, and not yet drawn from."""
    drawn: bool = True


class Pins:
    """It hears the adapter `generators`."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._streams: dict[str, _Stream] = {}
        self._unseeded: set[str] = set()

    def hear_message(self, message: Mapping[str, Any]) -> None:
        if "stream" in message:
            lines = [Line(*line) for line in message["lines"]]
            self._streams[message["stream"]] = _Stream(
                message["stream"],
                message["library"],
                message["shared"],
                message["value"],
                lines,
                message["may_be_chance"],
                message["is_for_data"],
                message["beside"],
            )
        elif message.get("unused_stream") in self._streams:
            self._streams[message["unused_stream"]].drawn = False
        elif "unseeded" in message:
            self._unseeded.add(message["unseeded"])

    def pinning_line(self, seed: int, *, was_given_seed: bool) -> str | None:
        """None if anything that the script drew from differs between runs."""
        streams = list(self._streams.values())
        constants = [stream for stream in streams if self._is_constant(stream, seed)]
        others = [stream for stream in streams if stream not in constants]
        own = [stream for stream in others if was_given_seed or _follows(stream.value, seed)]
        constants = [stream for stream in constants if not stream.is_for_data]
        if not constants:
            return None
        pin = max(constants, key=_weight)
        if any(stream.drawn and not _is_outweighed(stream, pin) for stream in own):
            return None
        if was_given_seed and not own and self._hands_its_seed_on():
            return None
        by_chance = self._unseeded | {
            stream.library for stream in others if stream.shared and stream.drawn
        }
        if any(self._outweighs(library, pin) for library in by_chance):
            return None
        return str(next(self._lines_with(pin), None) or pin.lines[0])

    def _outweighs(self, library: str, pin: _Stream) -> bool:
        """Whether what was left to chance in that library is likelier to be the training."""
        if (True, _LIBRARIES.index(library), True) > _weight(pin):
            return True
        return library == pin.library and not any(self._sources.lines(_DRAWS_A_NAME))

    def _is_constant(self, stream: _Stream, seed: int) -> bool:
        value = stream.value
        if _is_near(value, seed):
            return False
        if any(self._lines_with(stream)):
            return True
        is_small = isinstance(value, int) and 0 <= value < _LARGEST_OFFSET
        is_made_up = isinstance(value, (str, list)) and not re.search(r"\d{6}", str(value))
        return (is_small or is_made_up) and not (stream.may_be_chance or _follows(value, seed))

    def _lines_with(self, stream: _Stream) -> Iterator[Line]:
        """Those that hold its value, the likeliest first."""
        literal = rf"(?<![\w.]){re.escape(str(stream.value))}(?![\w.])"
        yield from (line for line in stream.lines if re.search(literal, line.text))
        setting = rf"(?:seed|random_state)[^\n\d]{{0,80}}{literal}"
        files = {line.file for line in stream.lines}
        found = self._sources.lines(setting, in_configs=True)
        yield from sorted(found, key=lambda line: line.file not in files)

    def _hands_its_seed_on(self) -> bool:
        lines = self._sources.lines(_SEEDS_UNSEEN)
        is_shown = re.compile(r"print|\blog|^\s*#")
        return self._sources.mention("DEPTHSWEEP_SEED") or any(
            not is_shown.search(line.text) for line in lines
        )


def _weight(stream: _Stream) -> tuple[bool, int, bool]:
    return stream.drawn, _LIBRARIES.index(stream.library), stream.shared


def _is_outweighed(own: _Stream, pin: _Stream) -> bool:
    """As in a `set_seed` that gives `random` the run's seed, and numpy or torch a constant."""
    are_set_together = own.name in pin.beside or pin.name in own.beside
    return are_set_together and pin.drawn and own.library == "random" != pin.library


def _is_near(value: Any, seed: int) -> bool:
    if not isinstance(value, int):
        return str(seed) in str(value)
    offset = min(_LARGEST_OFFSET, seed // 2)
    return value >= seed - offset and (value + offset) % max(seed, 1) <= 2 * offset


def _follows(value: Any, seed: int) -> bool:
    """Whether it was plainly worked out from the run's seed."""
    return _is_near(value, seed) or any(value == seed % modulus for modulus in _MODULI)
