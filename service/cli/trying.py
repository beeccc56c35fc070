"""The `try` command: one trial's first reports, with no cluster and nothing stored."""

from typing import Annotated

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

app = typer.Typer()


@app.command("try")
def try_spec(
    spec: SpecName,
    overrides: Overrides = None,
    epochs: Annotated[int, typer.Option(min=1, help="Stop after this many.")] = 2,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Run one trial up to its first reports, and show what it was given and what was heard."""
    from depthsweep.service.cli import display
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.submission import submission
    from depthsweep.service.submission.spec_files import read_spec, script_folders
    from depthsweep.service.submission.trial_run import try_first_trial

    with reporting(as_json):
        settings = load_settings(home=home)
        folders = script_folders(spec)
        plan = submission.plan(settings, read_spec(spec), overrides or (), own_folders=folders)
        display.print_warnings(plan.warnings)
        with transfer_bar() as progress:
            plan = submission.with_data(settings, plan, progress)
        tried = try_first_trial(settings, plan, epochs, lambda text: err.print(text, style="dim"))
    if as_json:
        print_json(tried)
    else:
        if tried.command:
            out.print(f"\nCommand: {tried.command}")
        given = (
            (k, display.value_text(v), tried.received.get(k, "")) for k, v in tried.params.items()
        )
        out.print(display.table(("parameter", "value", "received"), given))
        if tried.seed:
            out.print(f"Each run's seed goes to {tried.seed}.")
        goal = plan.spec.metric.name
        found = (
            (f"{name} (the goal)" if name == goal else name, f"{value:.6g}", tried.sources[name])
            for name, value in tried.metrics.items()
        )
        out.print(display.table(("\nmetric", "\nlatest", "\nsource"), found))
        values = ", ".join(f"{value:.6g}" for value in tried.epochs)
        out.print(f"\n{goal} by epoch: {values or 'none'}")
        verdict = "Ready to run."
        if tried.pinned_seed:
            verdict = (
                f"It runs, but seems to pin its seed (`{tried.pinned_seed}`), so that further "
                "seeds would only copy a run. Set `reseed: true` to vary it."
            )
        out.print(f"Not ready: {tried.problem}" if tried.problem else verdict, style="bold")
    if tried.problem:
        raise typer.Exit(FAILED)
