"""Tells how the script seeds its random generators, and under `reseed` shifts its constants.

A *stream* is a generator from one seeding to the next. The worker judges from the streams that
were drawn from whether the run is a copy of the others.
"""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
import threading
import zlib
from collections.abc import Callable
from typing import Any

from . import before_reports, channel
from .handover import handover

_MOST_STREAMS = 100
"""Some scripts seed for each sample."""
_MODULUS = 2**31
_DATA_WORKER = "torch.utils.data._utils.worker"
"""Its seed was drawn by its parent."""
_MAKE_DATA = ("sklearn.datasets", "sklearn.model_selection._split")
_SEED_KEYWORDS = ("seed", "a", "x")
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class _Shared:
    """A library's global generator."""

    def __init__(self, library: str, state: Callable[[], Any]) -> None:
        self._library, self._state, self._pid = library, state, os.getpid()
        self._at_start = state()
        self._stream: str | None = None
        _shared.append(self)
        atexit.register(self.end_stream)

    def begin_stream(self, stream: str | None) -> None:
        self._stream, self._at_start = stream, self._state()

    def untouched_stream(self) -> str | None:
        return self._stream if self._state() == self._at_start else None

    def end_stream(self) -> None:
        drawn = self._state() != self._at_start
        if os.getpid() != self._pid:  # A fork seeds anew.
            return
        if self._stream and not drawn:
            channel.send(unused_stream=self._stream)
        if drawn:
            self.tell_if_unseeded()

    def tell_if_unseeded(self) -> bool:
        unseeded = self._stream is None and os.getpid() == self._pid
        if drawn := unseeded and self._state() != self._at_start:
            _tell_unseeded(self._library)
        return drawn


@functools.lru_cache(maxsize=4096)
def _tell_unseeded(library: str) -> None:
    channel.send(unseeded=library)


def _look_for_chance() -> bool:
    return any([generator.tell_if_unseeded() for generator in _shared])  # noqa: C419


_shared: list[_Shared] = []
_streams: list[str] = []
_busy = threading.local()


def _own_lines() -> list[tuple[str, str, int]]:
    """The script's lines that have led here, innermost first, each as name, path and number."""
    lines, project, frame = [], handover().project + os.sep, sys._getframe(1)
    while frame:
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        path = file if file.startswith("<") else os.path.abspath(file)  # noqa: PTH100
        is_own = path.startswith(project) and "-packages" not in path[len(project) :]
        if is_own or module == "__main__":
            lines.append(
                (path[len(project) :] if path.startswith(project) else path, path, frame.f_lineno)
            )
        elif module == _DATA_WORKER or (module.startswith("importlib") and not lines):
            return []
        frame = frame.f_back  # type: ignore[assignment]
    return lines


def _is_own(file: str) -> bool:
    return file.startswith(handover().project + os.sep) and "-packages" not in file


def _is_called_by_script() -> bool:
    """Libraries make generators of their own, as for the names of temporary files."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "random"):
        frame = frame.f_back
    return _is_own(frame.f_code.co_filename)


def _is_for_data() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(_MAKE_DATA):
            return True
    return False


def _plain(value: Any) -> Any:
    """None for what leaves the choice to chance, and for a generator."""
    if isinstance(value, (str, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(part) for part in value[:8]]
    try:
        return operator.index(value)
    except TypeError:
        return _plain(value.entropy) if hasattr(value, "entropy") else None


def _shifted(value: Any, seed: int) -> Any:
    if isinstance(value, int):
        return (value + seed) % _MODULUS
    return (zlib.crc32(repr(value).encode()) + seed) % _MODULUS


def _seeding(
    original: Callable[..., Any], library: str, shared: _Shared | None = None, place: int = 0
) -> Callable[..., Any]:
    """`place` is that of the seed among the arguments."""
    seed, shifts = handover().seed or 0, handover().shifts_constants

    @functools.wraps(original, updated=())
    def seeding(*args: Any, **keywords: Any) -> Any:
        watches = len(_streams) < _MOST_STREAMS
        if getattr(_busy, "seeding", False) or not (watches or shifts):
            return original(*args, **keywords)
        keyword = next((key for key in _SEED_KEYWORDS if key in keywords), None)
        given = keywords[keyword] if keyword else args[place] if args[place:] else None
        value = _plain(given)
        lines = [] if value is None else _own_lines()
        is_unseeded = given is None and not (shared or "key" in keywords)
        if is_unseeded and _is_called_by_script():
            _tell_unseeded(library)
        if shifts and lines and value != seed:
            spawned = getattr(given, "spawn_key", ())  # Children of one SeedSequence differ by it.
            new = _shifted([value, spawned] if spawned else value, seed)
            if keyword:
                keywords[keyword] = new
            else:
                args = (*args[:place], new, *args[place + 1 :])
        _busy.seeding = True
        try:
            stream = _tell(library, shared, value, lines) if watches else None
            result = original(*args, **keywords)
            if shared and watches:
                shared.begin_stream(stream)
            return result
        finally:
            _busy.seeding = False

    return seeding


def _tell(library: str, shared: _Shared | None, value: Any, lines: list[Any]) -> str | None:
    after_chance = bool(lines) and _look_for_chance()
    if shared:
        shared.end_stream()
    if not lines:
        return None if value is None else "a library's"
    from linecache import getline

    before_reports.add(_look_for_chance)  # `try` judges a script that is still running.
    _streams.append(stream := f"{os.getpid()}/{len(_streams)}")
    channel.send(
        stream=stream,
        library=library,
        shared=bool(shared),
        value=value,
        lines=[(name, line, getline(file, line)[:300]) for name, file, line in lines[:8]],
        is_for_data=_is_for_data(),
        beside=[generator.untouched_stream() for generator in _shared] if shared else [],
        may_be_chance=after_chance or value == os.getpid(),
    )
    return stream


def _replace(module: Any, name: str, library: str, shared: _Shared | None = None) -> None:
    seeding = _seeding(getattr(module, name), library, shared)
    seeding.__module__, seeding.__qualname__ = module.__name__, name  # pickle looks for it there.
    setattr(module, name, seeding)


def _if_several_seeds(adapt: Callable[[Any], None]) -> Callable[[Any], None]:
    return lambda module: None if handover().seed is None else adapt(module)


@_if_several_seeds
def adapt_random(module: Any) -> None:
    _replace(module, "seed", "random", _Shared("random", module.getstate))
    module.Random.seed = _seeding(module.Random.seed, "random", place=1)


@_if_several_seeds
def adapt_numpy(module: Any) -> None:
    def state() -> Any:
        found = module.get_state(legacy=False)["state"]
        return [part.tobytes() if hasattr(part, "tobytes") else part for part in found.values()]

    module.seed = _within_32_bits(module.seed)
    _replace(module, "seed", "numpy", _Shared("numpy", state))
    _replace(module, "default_rng", "numpy")
    classes = {name: vars(module)[name] for name in _BIT_GENERATORS if name in vars(module)}
    classes["RandomState"] = _within_32_bits(module.RandomState)
    _show_stand_ins(module, {name: _seeding(make, "numpy") for name, make in classes.items()})


def _within_32_bits(original: Callable[..., Any]) -> Callable[..., Any]:
    """A script that multiplies its seed counts on a smaller one than ours."""

    def seeding(seed: Any = None) -> Any:
        if isinstance(seed, int) and seed >= 2**32:
            channel.send(only_here=True)
            seed %= 2**32
        return original(seed)

    return seeding


def _take_out(module: Any, name: str, make: Callable[..., Any]) -> tuple[Any, Any]:
    """That class, and a stand-in for it that calls `make`."""
    real = vars(module).pop(name)

    class Factory(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **keywords: Any) -> Any:
            return (make if cls is stand_in else super().__call__)(*args, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real) if cls is stand_in else cls in type(instance).mro()

    stand_in = Factory(name, (real,), {"__module__": module.__name__})
    return real, stand_in


def _show_stand_ins(module: Any, makers: dict[str, Callable[..., Any]]) -> None:
    """A compiled class cannot be changed, so the script's own code is shown a stand-in for it."""
    classes = {name: _take_out(module, name, make) for name, make in makers.items()}
    others = vars(module).get("__getattr__")

    def attribute(name: str) -> Any:
        if name in classes:
            real, stand_in = classes[name]
            return stand_in if _is_own(sys._getframe(1).f_code.co_filename) else real
        if others is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return others(name)

    module.__getattr__ = attribute


@_if_several_seeds
def adapt_torch(module: Any) -> None:
    """torch takes `manual_seed` from here just after this."""

    def state() -> Any:
        """False until it is drawn from."""
        torch, generator = sys.modules.get("torch"), module.default_generator
        if torch is None or not hasattr(torch, "manual_seed"):  # It can make no tensor yet.
            return False
        if torch.cuda.is_initialized():  # Whatever it draws there goes unseen.
            return object()
        fresh = type(generator)().manual_seed(generator.initial_seed())
        return not fresh.get_state().equal(generator.get_state())

    _replace(module, "manual_seed", "torch", _Shared("torch", state))


@_if_several_seeds
def adapt_torch_generator(module: Any) -> None:
    real = module.Generator

    class Generator(real):  # type: ignore[misc,valid-type]
        manual_seed = _seeding(real.manual_seed, "torch", place=1)

        def __reduce__(self) -> Any:
            return real, *super().__reduce__()[1:]

    _show_stand_ins(module, {"Generator": Generator})


@_if_several_seeds
def adapt_sklearn(module: Any) -> None:
    _replace(module, "check_random_state", "numpy")
