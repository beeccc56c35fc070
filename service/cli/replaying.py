"""The `replay` command: one run of a sweep again, to its end, with no cluster."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import Home, err, out
from depthsweep.service.cli.remote import SweepId, Url
from depthsweep.service.cli.results import LARGEST, source_of

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.home.reader import HomeReader
    from depthsweep.service.presentation import schemas
    from depthsweep.service.runtime.replay import Ingredients

app = typer.Typer()


@app.command()
def replay(
    sweep_id: SweepId,
    trial: Annotated[
        int | None, typer.Option(min=0, max=LARGEST, help="Default: the winner.")
    ] = None,
    replicate: Annotated[
        int | None, typer.Option(min=0, help="Its seed's index. Default: 0, or the winner's.")
    ] = None,
    home: Home = None,
    url: Url = None,
) -> None:
    """Rerun one run of a sweep on this machine, and print its output and then its result."""
    from depthsweep.service.client import Client
    from depthsweep.service.runtime import replay as replaying
    from depthsweep.sweeps.domain.errors import NotFound
    from depthsweep.sweeps.domain.lineage import PARENT

    with (
        source_of(sweep_id, home, url, as_json=False) as source,
        tempfile.TemporaryDirectory() as at,
    ):
        sweep = source.sweep(sweep_id)
        if trial is None:
            winner = source.best(sweep_id)
            trial, replicate = winner.trial, winner.replicate if replicate is None else replicate
        lineage, runs = [source.trial(sweep_id, trial)], source.replicates(sweep_id, trial)
        while sweep.spec.get("pbt") and PARENT in lineage[0].details:
            lineage.insert(0, source.trial(sweep_id, lineage[0].details[PARENT]))
        if (replicate or 0) >= len(runs):
            raise NotFound(f"trial {trial} has no replicate {replicate}")
        run = runs[replicate or 0]
        if isinstance(source, Client):
            given = _from_a_service(source, sweep, Path(at, "code"))
        else:
            given = _from_a_home(source, sweep)
        result = replaying.replay(sweep, lineage, run, given, out.print)
    goal = sweep.spec["metric"]["name"]
    for name in sorted(result, key=lambda name: name == goal):
        out.print(f"{name}={result[name]!r}")
    if run.state == "complete" and goal in run.metrics:
        recorded = "the same" if run.metrics[goal] == result.get(goal) else repr(run.metrics[goal])
        err.print(f"The sweep recorded {recorded} for {goal}.")


def _from_a_home(home: HomeReader, sweep: schemas.Sweep) -> Ingredients:
    from depthsweep.service.home import starters
    from depthsweep.service.home.stored_code import StoredCode
    from depthsweep.service.runtime.replay import Ingredients
    from depthsweep.sweeps.domain.records import is_script
    from depthsweep.sweeps.ledger import reading
    from depthsweep.trainers.data.store import DataStore

    settings, stored = home.settings, reading.sweep(home.db, sweep.id)
    fingerprint = sweep.data and sweep.data.fingerprint
    return Ingredients(
        data=DataStore(settings.home).load(fingerprint) if fingerprint else None,
        code=StoredCode.of(settings.storage_url, stored).archive if is_script(sweep.spec) else None,
        starter=starters.for_a_replay(settings, stored, err.print),
        secrets=reading.secrets(home.db, sweep.id),
        packages=reading.packages(home.db, sweep.id),
    )


def _from_a_service(client: Client, sweep: schemas.Sweep, folder: Path) -> Ingredients:
    """An upload is fetched into `folder`. Any other script is the one in the current folder."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.replay import Ingredients
    from depthsweep.service.submission import environments, programs
    from depthsweep.sweeps.domain.errors import Conflict
    from depthsweep.sweeps.spec.model import Spec
    from depthsweep.trainers.data.store import DataStore
    from depthsweep.trainers.script.environments.starter import Starter
    from depthsweep.trainers.script.workplace import Workplace

    settings, spec = load_settings(), Spec.from_json(sweep.spec)
    if not spec.is_script:
        store = DataStore(settings.home, settings.data_dir)
        if not (sweep.data and (fingerprint := sweep.data.fingerprint)):
            return Ingredients()
        if store.fetch(sweep.data.name).fingerprint != fingerprint:
            raise Conflict(f"the data set {sweep.data.name!r} here differs from the service's")
        return Ingredients(data=store.load(fingerprint))
    asked = spec.environment.secrets if spec.environment else []
    if asked and sweep.owner != client.whoami().name:
        raise Conflict(f"{sweep.owner}'s code would get your {', '.join(asked)}")
    if sweep.code:
        client.download_code(sweep.id, folder)
    # As on the service, which gives a script few of its own variables.
    variables = Workplace(origin="").inherited(os.environ)
    return Ingredients(
        code=programs.users_own(settings, spec, [folder if sweep.code else Path.cwd()]).archive,
        starter=Starter(variables=variables, python=sys.executable),
        secrets=environments.secret_values(spec.environment, os.environ),
        packages=client.packages(sweep.id) or None,
    )
