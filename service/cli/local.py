"""The commands that work on this machine: run, serve, validate and presets."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import (
    FAILED,
    AsJson,
    Home,
    Overrides,
    SpecName,
    err,
    out,
    print_json,
    reporting,
    transfer_bar,
)
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.spec.limits import MAX_SAMPLES

if TYPE_CHECKING:
    from depthsweep.service.runtime.embedded import Embedded

app = typer.Typer()


@app.command()
def run(
    spec: SpecName,
    overrides: Overrides = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Never continue an earlier run.")] = False,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Run a sweep to its end, with no server. Run it again to continue after an interruption."""
    with quick_imports():
        from depthsweep.service.cli import display, following
        from depthsweep.service.config.settings import load_settings
        from depthsweep.service.runtime.embedded import Embedded
        from depthsweep.service.submission import submission
        from depthsweep.service.submission.spec_files import read_spec, script_folders

    with reporting(as_json):
        settings = load_settings(home=home)
        plan = submission.plan(
            settings, read_spec(spec), overrides or (), own_folders=script_folders(spec)
        )
        display.print_warnings(plan.warnings)
        with Embedded(settings) as embedded:
            with transfer_bar() as progress:
                plan = submission.with_data(settings, plan, progress)
            sweep_id, continued, notices = embedded.start_sweep(plan, fresh=fresh)
            if continued:
                err.print(f"Continuing sweep {sweep_id}; --fresh would start another.")
            for notice in notices:
                err.print(notice)
            following.follow(embedded.show(sweep_id), embedded.events(sweep_id))
            if embedded.interrupted.is_set():
                err.print("Stopping: running trials save first. Ctrl-C again stops at once.")
                embedded.pause(sweep_id)
            else:
                if cause := embedded.wait_for_mirror(sweep_id):
                    display.print_warnings([f"MLflow does not have all of the sweep yet: {cause}"])
                embedded.supervisor.call_webhooks()
        _conclude(embedded, sweep_id, as_json, is_default_home=home is None)


def _conclude(embedded: Embedded, sweep_id: str, as_json: bool, *, is_default_home: bool) -> None:
    from depthsweep.service.cli import display
    from depthsweep.service.presentation import schemas
    from depthsweep.sweeps.analysis.validity import why_no_winner
    from depthsweep.sweeps.ledger import reading

    sweep, db, home = embedded.show(sweep_id), embedded.db, embedded.settings.home
    (err if as_json else out).print(display.status_text(sweep), style="bold")
    if not sweep.state.ended:
        err.print("Run the same command again to continue it.")
    if as_json:
        print_json(sweep)
    elif sweep.state.ended:
        stored, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
        display.print_standings(sweep, schemas.Standings.of(stored, trials))
        folder = home / "results" / sweep_id
        out.print()
        files = {
            "Plot": "curves/*.png",
            "Figure": "budget.png",
            "Table": "*.tex",
            "Seeds": "replicates.csv",
            "Report": "*.html",
        }
        for label, pattern in files.items():
            for path in sorted(folder.glob(pattern)):
                out.print(f"{label}: {path}")
        if sweep.mlflow_url:
            start = f"run `depthsweep serve --home {shlex.quote(str(home))}`, then open "
            own = embedded.settings.mlflow_tracking_uri is None
            out.print(f"MLflow: {start if own else ''}{sweep.mlflow_curves_url}")
        if sweep.best and not why_no_winner(stored, trials):
            where = "" if is_default_home else f" --home {shlex.quote(str(home))}"
            out.print(
                f"Winner: `depthsweep best {sweep_id}{where}` gives its command and its files"
            )
    no_result = sweep.state.ended and not sweep.counts["complete"]
    if no_result:
        err.print("The sweep ended with no result. `depthsweep try` shows what one trial does.")
    if sweep.state != "finished" or no_result:
        raise typer.Exit(FAILED)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    home: Home = None,
) -> None:
    """Start the API, the dashboard, the MLflow UI and Ray."""
    with quick_imports():
        from depthsweep.service.config.settings import load_settings
        from depthsweep.service.runtime import server

    with reporting(as_json=False):
        server.serve(load_settings(home=home), host, port, mlflow_port, out.print)


@app.command()
def validate(
    spec: SpecName,
    overrides: Overrides = None,
    sample: Annotated[int, typer.Option(min=0, max=MAX_SAMPLES, help="Trials to show.")] = 5,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Check a spec, and show what it would run."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.submission import submission
    from depthsweep.service.submission.spec_files import read_spec, script_folders

    with reporting(as_json):
        settings = load_settings(home=home)
        plan = submission.plan(
            settings, read_spec(spec), overrides or (), sample, own_folders=script_folders(spec)
        )
    view = submission.plan_view(plan)
    if as_json:
        print_json(view)
        return

    import json

    from depthsweep.service.cli import display
    from depthsweep.sweeps.domain.race import LEADERS_OF_A_SEARCH

    out.print("The spec as understood", style="bold")
    for key, value in view.spec.items():
        if key == "parameters":
            out.print("parameters:")
            for name, parameter in value.items():
                out.print(f"  {name}: {json.dumps(parameter, ensure_ascii=False)}")
        elif key == "warm_start" and isinstance(value, list):
            sources = (one if isinstance(one, str) else one.get("name", "a table") for one in value)
            out.print(f"warm_start: {', '.join(sources)}")
        elif value not in (None, []):
            out.print(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    count = "as many as the time budget allows" if plan.trials is None else plan.trials
    seeds = plan.spec.folds or plan.spec.seeds
    if isinstance(seeds, int):
        each = str(seeds)
    else:
        best = f"more for the best {seeds.top or LEADERS_OF_A_SEARCH}"
        whose = "for the leaders" if plan.spec.method == "grid" else best
        each = f"{plan.spec.first_seeds}, and up to {seeds.max} {whose}"
    kind, forks = "Folds" if plan.spec.folds else "Seeds", ", and their forks" * bool(plan.spec.pbt)
    are_the_first = plan.spec.method in ("grid", "random") and not plan.spec.versus
    lead_in = " For example:" if plan.samples and not are_the_first else ""
    out.print(f"\nTrials: {count}{forks}. {kind} in each: {each}.{lead_in}", style="bold")
    for params in plan.samples:
        out.print(f"  {display.params_text(params)}")
    if view.picked:
        out.print(view.picked)
    display.print_warnings(plan.warnings)


@app.command()
def presets(
    name: Annotated[str | None, typer.Argument(help="Print this preset's spec.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the specs that come with depthsweep, or print one to start from."""
    from ruamel.yaml import YAML

    from depthsweep.service.submission import spec_files
    from depthsweep.sweeps.domain.errors import NotFound

    texts, read = spec_files.presets(), YAML(typ="safe").load
    with reporting(as_json):
        if name is not None and name not in texts:
            raise NotFound(f"no preset is named {name!r}; there are {', '.join(texts)}")
    items = [{"name": key, "description": read(texts[key])["description"]} for key in texts]
    if as_json:
        print_json(read(texts[name]) if name else {"items": items, "next": None})
    elif name:
        out.print(texts[name], end="")
    else:
        for item in items:
            out.print(f"{item['name']:<20}{item['description']}")
