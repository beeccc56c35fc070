"""What a sweep says while it waits for its jobs to stop."""

from collections.abc import Collection, Iterable

STOPPING = "Stopping: jobs save first, and those that cannot resume run to their end."
_MOST_NAMED = 5


def waiting_for_jobs(sweep_id: str, to_finish: Collection[int], to_save: Collection[int]) -> str:
    """Both are trials' numbers. Those that must finish take longest, so they are named first."""
    if to_finish:
        they = "it" if len(to_finish) == 1 else "they"
        what = f"{_trials(to_finish)} to finish, since {they} may not be able to resume"
    else:
        what = f"{_trials(to_save)} to save"
    return f"waiting for {what}{_how_to_stop(sweep_id)}"


def new_reasons(reasons: Iterable[tuple[str, str | None]], said: set[str]) -> list[str]:
    """Which jobs the sweeps of these ids and reasons wait for, less the lines already `said`.

    This is for a command that has its own way to stop them at once.
    """
    lines = [
        f"Sweep {sweep_id}: {reason.removesuffix(_how_to_stop(sweep_id))}."
        for sweep_id, reason in reasons
        if reason and reason.endswith(_how_to_stop(sweep_id))
    ]
    new = [line for line in lines if line not in said]
    said.update(new)
    return new


def _how_to_stop(sweep_id: str) -> str:
    return f"; `depthsweep pause {sweep_id} --now` stops at once"


def _trials(numbers: Collection[int]) -> str:
    named = [str(number) for number in sorted(numbers)]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED - 1 :] = [f"{len(named) - _MOST_NAMED + 1} more"]
    *others, last = named
    return f"trials {', '.join(others)} and {last}" if others else f"trial {last}"
