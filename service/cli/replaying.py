"""The `replay` command: one run of a sweep again, to its end, with no cluster."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import Home, err, out
from depthsweep.service.cli.naming import SweepName, Url, sweep_named
from depthsweep.service.cli.results import LARGEST

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.places.home_client import HomeClient
    from depthsweep.service.presentation import schemas
    from depthsweep.service.runtime.replay import Ingredients
    from depthsweep.sweeps.spec.model import Spec

app = typer.Typer()

_MEMBERS_CODE = (
    "this sweep's code is a member's, and would run here as you, with your tokens and files. "
    "If you trust it, put DEPTHSWEEP_TRUST_MEMBERS=true before this command"
)


@app.command()
def replay(
    name: SweepName = None,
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
    from depthsweep.service.runtime import replay as replaying
    from depthsweep.sweeps.domain.errors import Conflict, NotFound
    from depthsweep.sweeps.spec.model import Spec
    from depthsweep.sweeps.studies.capabilities import Capability
    from depthsweep.sweeps.studies.kinds import study_for

    with (
        sweep_named(name, home, url, as_json=False) as (place, sweep),
        tempfile.TemporaryDirectory() as at,
    ):
        source, sweep_id = place.client, sweep.id
        if why := study_for(Spec.from_json(sweep.spec)).why_not(Capability.TRAINING):
            raise Conflict(why)
        if trial is None:
            winner = source.best(sweep_id)
            trial, replicate = winner.trial, winner.replicate if replicate is None else replicate
        lineage, runs = [source.trial(sweep_id, trial)], source.replicates(sweep_id, trial)
        while lineage[0].role == "fork" and lineage[0].parent is not None:
            lineage.insert(0, source.trial(sweep_id, lineage[0].parent))
        if (replicate or 0) >= len(runs):
            raise NotFound(f"trial {trial} has no replicate {replicate}")
        run, commit = runs[replicate or 0], _commit_of(source, sweep, lineage[-1])
        if place.home:
            given = _from_a_home(place.home, sweep, commit)
        else:
            given = _from_a_service(source, sweep, Path(at, "code"), commit)
        result = replaying.replay(sweep, lineage, run, given, out.print)
    goal = sweep.metric_name
    for metric in sorted(result, key=lambda metric: metric == goal):
        out.print(f"{metric}={result[metric]!r}")
    if run.state == "complete" and goal in run.metrics:
        recorded = "the same" if run.metrics[goal] == result.get(goal) else repr(run.metrics[goal])
        err.print(f"The sweep recorded {recorded} for {goal}.")


def _commit_of(source: Client, sweep: schemas.Sweep, trial: schemas.Trial) -> str | None:
    from depthsweep.sweeps.spec.model import Spec

    searched = trial if trial.confirms is None else source.trial(sweep.id, trial.confirms)
    return Spec.from_json(sweep.spec).commit_of(searched.group)


def _from_a_home(home: HomeClient, sweep: schemas.Sweep, commit: str | None) -> Ingredients:
    from depthsweep.service.home import starters
    from depthsweep.service.home.stored_code import StoredCode
    from depthsweep.service.runtime.replay import Ingredients
    from depthsweep.service.submission import member_code
    from depthsweep.sweeps.domain.errors import Conflict, Forbidden
    from depthsweep.sweeps.driver.script_jobs import packages_at
    from depthsweep.sweeps.ledger import reading, sweep_secrets, users
    from depthsweep.sweeps.spec.model import spec_of
    from depthsweep.sweeps.storage.files import Storage
    from depthsweep.trainers.data.store import DataStore

    if reason := sweep_secrets.why_it_cannot_run(home.db, sweep.id):
        raise Conflict(f"the sweep cannot be replayed: {reason}")
    settings, stored = home.settings, reading.sweep(home.db, sweep.id)
    owner, spec = users.accounts(home.db)[stored.owner], spec_of(stored)
    if member_code.needs_separation(settings, home.db, owner, spec, stored.code):
        raise Forbidden(_MEMBERS_CODE)
    storage = Storage(settings.storage_url, sweep.id)
    fingerprint = sweep.data and sweep.data.fingerprint
    return Ingredients(
        data=DataStore(settings.home).load(fingerprint) if fingerprint else None,
        code=StoredCode.of(settings.storage_url, stored).archive if spec.is_script else None,
        starter=starters.for_a_replay(settings, stored, err.print),
        secrets=reading.secrets(home.db, sweep.id),
        packages=packages_at(storage, commit) if commit else home.packages(sweep.id) or None,
        commit=commit,
    )


def _from_a_service(
    client: Client, sweep: schemas.Sweep, folder: Path, commit: str | None
) -> Ingredients:
    """An upload is fetched into `folder`. Any other script is the one in the current folder."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.replay import Ingredients
    from depthsweep.service.submission import archive, environments, programs
    from depthsweep.sweeps.domain.errors import Conflict, Forbidden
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
    asked = spec.secret_names
    if asked and sweep.owner != client.whoami().name:
        raise Conflict(f"{sweep.owner}'s code would get your {', '.join(asked)}")
    if not settings.trust_members and _is_another_members_code(client, sweep, spec):
        raise Forbidden(_MEMBERS_CODE)
    if sweep.code:
        client.download_code(sweep.id, folder)
    if commit and not sweep.code:
        raise Conflict("the code of this trial's commit is only in the sweep's home; give --home")
    folder = folder / archive.REVISIONS_FOLDER / commit if commit else folder
    spec = spec.model_copy(update={"variants": None})  # That folder is the only code it needs.
    # As on the service, which gives a script few of its own variables.
    variables = Workplace(origin="").inherited(os.environ)
    return Ingredients(
        code=programs.users_own(settings, spec, [folder if sweep.code else Path.cwd()]).archive,
        starter=Starter(variables=variables, python=sys.executable),
        secrets=environments.secret_values(spec.environment, os.environ),
        packages=None if commit else client.packages(sweep.id) or None,
    )


def _is_another_members_code(client: Client, sweep: schemas.Sweep, spec: Spec) -> bool:
    from depthsweep.service.submission import member_code

    asker = client.whoami()
    if asker.name == sweep.owner and not asker.admin:
        return False
    admins = {user.name for user in client.users() if user.admin}
    return member_code.is_members_code(sweep.owner in admins, spec, sweep.code)
