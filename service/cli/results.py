"""The commands that give what a sweep has made, from a home or from a service."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import FAILED, AsJson, Home, err, out, print_json
from depthsweep.service.cli.naming import SweepName, Url, sweep_named

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.presentation import schemas

app = typer.Typer()

LARGEST = 2**31 - 1
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", file_okay=False, help="Copy the files here. None is replaced."),
]
_LISTED_FILES = 20


@app.command()
def best(
    name: SweepName = None,
    output: Output = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print the winner's exact parameters, its seed, and a command that reruns it by hand."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        source, sweep_id = place.client, sweep.id
        winner = source.best(sweep_id, _own_python())
        trial = source.trial(sweep_id, winner.trial)
        is_whole = not output or _copy_winner(source, sweep_id, winner, trial, output)
        if as_json:
            print_json(winner)
        else:
            _print_winner(sweep, winner, trial)
    if not is_whole:
        raise typer.Exit(FAILED)


def _own_python() -> str:
    """By its plain name if the shell finds it, and our command, by theirs."""
    folders = {Path(shutil.which(name) or "").parent for name in ("python", "depthsweep")}
    return "python" if folders == {Path(sys.executable).parent} else sys.executable


def _print_winner(sweep: schemas.Sweep, winner: schemas.Best, trial: schemas.Trial) -> None:
    from depthsweep.service.cli import display

    so_far = "" if sweep.state.ended else " so far"
    rerun = "" if trial.confirms is None else f", a rerun of trial {trial.confirms}"
    out.print(f"The best of {sweep.name}{so_far} is trial {trial.number}{rerun}.", style="bold")
    if sweep.arm_names and trial.group:
        out.print(
            f"It is the variant {sweep.arm_names[trial.group.arm]}, which leads on "
            f"{winner.metric}, perhaps by chance. The finding has the verdicts."
        )
    for name, value in winner.params.items():
        out.print(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    fold = "" if winner.fold is None else f", on fold {winner.fold}"
    value = "" if winner.value is None else f", which gave {winner.metric} {winner.value!r}"
    named = f"Run {winner.source_run}" if winner.source_run else "A run"
    seed = f"{named} with seed" if winner.source_run else "Seed"
    out.print(f"{named if winner.seed is None else f'{seed} {winner.seed}'}{fold}{value}.")
    if (summary := trial.metrics.get(winner.metric)) and summary.n > 1:
        mean = display.estimate(summary)
        out.print(f"That is the best of its {summary.n} runs, whose mean is {mean}.")
    if winner.command:
        out.print(f"\nTo rerun it, in {winner.folder}:" if winner.folder else "\nTo rerun it:")
        out.print(winner.command)


def _copy_winner(
    source: Client,
    sweep_id: str,
    winner: schemas.Best,
    trial: schemas.Trial,
    folder: Path,
) -> bool:
    """False if its files have been dropped."""
    from depthsweep.service.client.unpacking import unpack

    runs = [r for r in source.outputs(sweep_id, trial.number) if r.replicate == winner.replicate]
    for run in runs:
        for line in _omissions(run):
            err.print(line)
    model = "model"
    while any(name.partition("/")[0] == model for run in runs for name in run.files):
        model = f"kept-{model}"
    with tempfile.TemporaryDirectory() as scratch:
        archives = _download(source, sweep_id, [(run, folder) for run in runs], Path(scratch))
        if trial.has_model:
            source.download_model(sweep_id, trial.number, path := Path(scratch, "model.zip"))
            archives[path] = folder / model
        count = unpack(archives)
    where = f"; the kept model is in {folder / model}" if trial.has_model else ""
    err.print(f"Copied {_files(count)} to {folder}{where}." if count else "It has no kept files.")
    return not any(run.dropped for run in runs)


@app.command()
def outputs(
    name: SweepName = None,
    trial: Annotated[
        int | None, typer.Option(min=0, max=LARGEST, help="Only this trial's, kept or not.")
    ] = None,
    output: Output = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List or copy the files that a script's runs wrote."""
    from depthsweep.service.client.unpacking import unpack

    with sweep_named(name, home, url, as_json) as (place, sweep):
        source, sweep_id = place.client, sweep.id
        runs = source.outputs(sweep_id, trial)
        if as_json:
            print_json({"items": runs, "next": None})
        else:
            for run in runs:
                _print_run(run, everything=trial is not None)
        if trial is None:
            keep = sweep.spec["keep_models"]
            kept = f"the best {keep} trials (keep_models), and for runs that failed"
            opening = "Files are kept" if runs else "No run has kept files. They are kept"
            err.print(f"{opening} for {kept}. --trial lists what another wrote.")
        elif not runs:
            state = source.trial(sweep_id, trial).state
            err.print(f"Trial {trial} is {state}. No run of it has completed or failed with files.")
        if output:
            places = [(run, output / _place(run, runs, by_trial=trial is None)) for run in runs]
            with tempfile.TemporaryDirectory() as scratch:
                count = unpack(_download(source, sweep_id, places, Path(scratch)))
            err.print(f"Copied {_files(count)} to {output}." if count else "Nothing was copied.")
    if output and not count:
        raise typer.Exit(FAILED)


def _place(run: schemas.Outputs, runs: list[schemas.Outputs], *, by_trial: bool) -> Path:
    """Runs write files of the same names, so each needs a folder unless it is alone."""
    has_others = any(other.trial == run.trial and other is not run for other in runs)
    trial = f"trial-{run.trial}" if by_trial else ""
    return Path(trial, f"replicate-{run.replicate}" if has_others else "")


def _download(
    source: Client,
    sweep_id: str,
    places: list[tuple[schemas.Outputs, Path]],
    scratch: Path,
) -> dict[Path, Path]:
    """Returns the archives, each with the folder that it is meant for."""
    archives = {}
    for run, folder in places:
        if not run.dropped:
            path = scratch / f"{run.trial}-{run.replicate}.zip"
            source.download_outputs(sweep_id, run.trial, path, run.replicate)
            archives[path] = folder
    return archives


def _print_run(run: schemas.Outputs, *, everything: bool) -> None:
    from rich.filesize import decimal

    from depthsweep.service.cli.display import value_text

    out.print(f"Trial {run.trial}, replicate {run.replicate} (seed {run.seed})", style="bold")
    shown = list(run.files.items())[: None if everything else _LISTED_FILES]
    for name, size in shown:
        out.print(f"{decimal(size):>11}  {value_text(name)}")
    if more := len(run.files) - len(shown):
        out.print(f"{'':>11}  and {more:,} more")
    for line in _omissions(run):
        out.print(line)


def _omissions(run: schemas.Outputs) -> Iterator[str]:
    from depthsweep.service.cli.display import value_text

    if run.dropped:
        yield f"Its {_files(len(run.files))} cannot be had: {run.dropped}."
    for why in dict.fromkeys(run.left_out.values()):
        names = [value_text(name) for name, own in run.left_out.items() if own == why]
        yield f"Not kept, as {why}: {', '.join(names[:5])}{', …' if names[5:] else ''}"
    if run.left_out_count > len(run.left_out):
        yield f"In all, {_files(run.left_out_count)} of this run were not kept."


def _files(count: int) -> str:
    return f"{count:,} file" + ("" if count == 1 else "s")
