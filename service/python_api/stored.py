"""Opens a sweep that was started earlier, in a home or on a service, and gives it more work."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from depthsweep.service.client.lookup import find_sweep
from depthsweep.service.places.choosing import Place, opened
from depthsweep.service.python_api.results import Folder, Result, concluded, follow, say


def load(sweep: str | None = None, /, *, home: Folder = None, url: str | None = None) -> Result:
    """An earlier sweep, by its id, the start of that, or its name. By default, your latest.

    It is sought where the commands would seek it. Raises `NotFound` for a home with no sweeps,
    and `ApiError` if there is no such sweep.
    """
    folder = None if home is None else Path(home)
    with opened(folder, url, partial(find_sweep, name=sweep)) as (place, found):
        say(f"Using sweep {found.id} of {place}.")
        return _result(place, found.id)


def extend(result: Result, changes: Mapping[str, float | str]) -> Result:
    find = partial(find_sweep, name=result.sweep.id)
    with opened(result.home, result.url, find) as (place, sweep):
        client = place.client
        client.extend(sweep.id, **changes)
        if place.home and place.home.needs_a_process(sweep.id):
            from depthsweep.service.python_api.local import take_up  # A light install lacks it.

            take_up(place.home.settings, sweep)
        else:
            follow(lambda: client.events(sweep.id), partial(client.pause, sweep.id))
        return concluded(_result(place, sweep.id))


def _result(place: Place, sweep_id: str) -> Result:
    return Result.of(place.client, sweep_id, place.home.settings.home if place.home else None)
