"""The commands that work on this machine: run, serve, validate and presets."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from depthsweep.service.cli import running, slurm
from depthsweep.service.cli.common import (
    AsJson,
    Home,
    Overrides,
    SpecName,
    err,
    out,
    point_commands_at,
    print_json,
    reporting,
    transfer_bar,
)
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.spec.limits import MAX_SAMPLES

app = typer.Typer()


@app.command()
def run(
    spec: SpecName,
    overrides: Overrides = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Never continue an earlier run.")] = False,
    slurm_options: slurm.SlurmOptions = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Run a sweep to its end, with no server. Run it again to continue after an interruption."""
    if slurm_options is not None:
        slurm.submit(spec, overrides or [], slurm_options, home, fresh=fresh, as_json=as_json)
        return
    with reporting(as_json), running.head_start(home) as (settings, ray_helpers):
        with quick_imports():
            from depthsweep.service.cli import display
            from depthsweep.service.places.choosing import home_option
            from depthsweep.service.runtime.embedded import Embedded
            from depthsweep.service.submission import submission
            from depthsweep.service.submission.spec_files import read_spec, script_folders

        plan = submission.plan(
            settings, read_spec(spec), overrides or (), own_folders=script_folders(spec)
        )
        display.print_warnings(plan.warnings)
        embedded = Embedded(settings, ray_helpers)

        def start() -> str:
            with transfer_bar() as progress:
                fetched = submission.with_data(settings, plan, progress)
            sweep_id, continued, notices = embedded.start_sweep(fetched, fresh=fresh)
            if continued:
                err.print(f"Continuing sweep {sweep_id}; --fresh would start another.")
            for notice in notices:
                err.print(notice)
            option = home_option(home, settings.home)
            point_commands_at(sweep_id, option, _spec_arguments(spec, overrides or [], home))
            return sweep_id

        again = "Run the same command again to continue it."
        running.run_to_the_end(embedded, start, as_json, again)


def _spec_arguments(spec: str, overrides: list[str], home: Path | None) -> str:
    """Empty for a spec from standard input, which cannot be read again."""
    words = [spec, *(word for change in overrides for word in ("--set", change))]
    return "" if spec == "-" else shlex.join([*words, "--home", str(home)] if home else words)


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
    from depthsweep.service.presentation.spec_keys import without_unused_keys
    from depthsweep.sweeps.studies.kinds import study_for

    out.print("The spec as understood", style="bold")
    for key, value in without_unused_keys(view.spec).items():
        if key == "parameters":
            out.print("parameters:")
            for name, parameter in value.items():
                out.print(f"  {name}: {json.dumps(parameter, ensure_ascii=False)}")
        elif key == "warm_start" and isinstance(value, list):
            sources = (one if isinstance(one, str) else one.get("name", "a table") for one in value)
            out.print(f"warm_start: {', '.join(sources)}")
        else:
            out.print(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    count = "as many as the time budget allows" if plan.trials is None else plan.trials
    study = study_for(plan.spec)
    lead_in = " For example:" if plan.samples and not study.samples_run_first else ""
    out.print(f"\n{study.outline(str(count))}{lead_in}", style="bold")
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
