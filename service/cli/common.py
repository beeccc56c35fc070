"""The options, output and error handling that all commands share."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from depthsweep.sweeps.domain import advice

if TYPE_CHECKING:
    from depthsweep.service.presentation.schemas import Problem

FAILED, BAD_INPUT = 1, 2

Home = Annotated[
    Path | None,
    typer.Option(help="Where state is kept. Default: DEPTHSWEEP_HOME, or ./depthsweep-home."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's JSON, and nothing else.")]
SpecName = Annotated[
    str, typer.Argument(metavar="SPEC", help="A YAML or JSON file, a preset, or - for stdin.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the spec: parameters.lr=1e-3"),
]


def point_commands_at(sweep_id: str, option: str, spec: str = "") -> None:
    """From now on, each command that is printed about this sweep ends in `option`.

    `spec` is the arguments that name its spec, if it was just started from one.
    """
    for console in (out, err):
        console.complete = lambda text: advice.with_spec(
            advice.with_option(text, sweep_id, option), spec
        )


class _Console(Console):
    complete: Callable[[str], str] = str
    """Gives the commands in a text what they need to work from the user's shell."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(self.complete(text), **options)


# Names and reasons are users' text, so nothing in them is read as markup.
out = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    sys.stdout.write(json.dumps(to_jsonable_python(value), indent=2) + "\n")


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    """Turn an expected error into its cause and the right exit status."""
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        from depthsweep.service.client import ApiError
        from depthsweep.service.presentation.problems import EXPECTED, problem_of

        if not isinstance(error, (ApiError, *EXPECTED)):
            raise
        problem = error.problem if isinstance(error, ApiError) else problem_of(error)
        _print_problem(problem, as_json)
        raise typer.Exit(FAILED if problem.status >= 500 else BAD_INPUT) from None


def _print_problem(problem: Problem, as_json: bool) -> None:
    from depthsweep.sweeps.domain.errors import Mistake

    if as_json:
        print_json(problem)
    causes = [str(Mistake(e.field, e.message, e.line)) for e in problem.errors]
    for cause in causes or [problem.detail]:
        err.print(f"error: {cause}")


@contextmanager
def transfer_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """A callback that draws a bar for each file that is fetched or sent."""
    from rich import progress

    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    bars = progress.Progress(*columns, progress.DownloadColumn(), console=err)
    tasks: dict[str, progress.TaskID] = {}

    def show(name: str, done: int, total: int | None) -> None:
        if name not in tasks:
            bars.start()
            tasks[name] = bars.add_task(name, total=total)
        bars.update(tasks[name], completed=done)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()
