"""From a spec's bytes to a queued sweep, and from a change to an amended one."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from depthsweep.service.config.settings import Settings
from depthsweep.service.presentation import schemas
from depthsweep.service.submission import (
    config_checks,
    copied_data,
    environments,
    found_defaults,
    functions,
    gpu_use,
    member_code,
    programs,
    revision_code,
    warm_start_files,
    warm_start_sweeps,
)
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.domain.records import Code, Sweep
from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.scheduling import sharing
from depthsweep.sweeps.spec import goal_checks, methods
from depthsweep.sweeps.spec.hashing import hashed_form
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.plan import SweepPlan, make_plan
from depthsweep.trainers.data.download import Progress
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.script.function import PICKLE


@dataclass(frozen=True)
class ScriptPlan(SweepPlan):
    code: Snapshot
    storage_url: str
    given_spec: Spec
    """Before `gpus: auto` was settled for a script that cannot use a GPU."""
    secrets: dict[str, str] = field(repr=False)
    upload: Code | None


@dataclass(frozen=True)
class Sent:
    """What came with a spec over HTTP."""

    upload: Code | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    local_files: Mapping[str, str] = field(default_factory=dict)
    revisions: Mapping[str, str] = field(default_factory=dict)
    """The hash of each commit that the spec names otherwise."""
    original: Sweep | None = None
    """The sweep that this is a copy of."""


def plan(
    settings: Settings,
    raw: bytes,
    overrides: Sequence[str] = (),
    samples: int = 5,
    *,
    own_folders: Sequence[Path] = (),
    function: Callable[..., Any] | None = None,
    sent: Sent | None = None,
    kept_code: Snapshot | None = None,
) -> SweepPlan:
    """Check a spec. This needs no ledger, cluster or download.

    `own_folders` are where to look for the script of a user who runs the sweep on their own
    account. Without them, a script is an upload or the operator's. A `function` is the script,
    and so is the `kept_code` of an earlier sweep.
    """
    store = DataStore(settings.home, settings.data_dir)
    if own_folders:
        overrides = [*overrides, *warm_start_files.as_overrides(raw, overrides, own_folders)]
    original = sent.original if sent else None
    datasets = partial(copied_data.look_up, store, original)
    planned = make_plan(raw, datasets=datasets, overrides=overrides, samples=samples)
    planned = copied_data.with_warning(planned, original)
    if planned.spec.webhook and not webhook_allowed(settings, planned.spec.webhook):
        message = "its host is not among those that the operator lists in DEPTHSWEEP_WEBHOOK_HOSTS"
        raise BadInput(Mistake("webhook", message))
    if not planned.spec.is_script:
        return found_defaults.added_to(planned)
    sent = Sent(secrets=os.environ) if function or own_folders else sent or Sent()
    if kept_code:
        code = kept_code
    elif function:
        code = functions.pack(planned.spec, function, programs.secrets(settings))
    elif own_folders:
        code = programs.users_own(settings, planned.spec, own_folders)
    elif sent.upload:
        code = programs.uploaded(settings, planned.spec, sent.upload.hash)
    else:
        code = programs.operators(settings, planned.spec, sent.local_files)
    given, revisions = planned.spec, dict[str, Snapshot]()
    lacks_commits = given.commits and not kept_code
    if lacks_commits and sent.upload:
        given, revisions = revision_code.of_upload(settings, given, code.digest, sent.revisions)
    elif lacks_commits and own_folders and not function:
        given, revisions = revision_code.of_own_project(settings, given, code)
    elif lacks_commits:
        raise revision_code.unavailable()
    secrets = environments.secret_values(planned.spec.environment, sent.secrets)
    is_function = PICKLE in code.files
    config_checks.check(planned.spec, code)
    takes_arguments = not is_function and not planned.spec.config
    doubts = programs.warnings(
        planned.spec, code, takes_arguments=takes_arguments, is_upload=bool(sent.upload)
    )
    doubts += revision_code.warnings(given, code, revisions)
    spec = goal_checks.with_default_summary(given)
    # Whether a function's modules are known here. Other nodes and environments have others.
    same_libraries = function and not (settings.ray_address or spec.environment)
    known = not is_function or same_libraries
    needs_no_gpu = (gpu_use.cannot_use_a_gpu(spec, one.file) for one in (code, *revisions.values()))
    if (
        spec.resources.gpus == "auto"
        and known
        and not (kept_code and given.commits)
        and all(needs_no_gpu)
    ):
        spec = spec.model_copy(
            update={"resources": spec.resources.model_copy(update={"gpus": 0.0})}
        )
    if revisions:
        revision_code.add_to(code, revisions)
    planned = replace(planned, spec=spec, warnings=planned.warnings + doubts)
    planned = found_defaults.added_to(planned, code, function)
    return ScriptPlan(
        **vars(planned),
        code=code,
        storage_url=settings.storage_url,
        given_spec=given,
        secrets=secrets,
        upload=sent.upload,
    )


def webhook_allowed(settings: Settings, url: str) -> bool:
    address = urlsplit(url)
    return bool({address.hostname, address.netloc.lower()} & set(settings.webhook_hosts))


def shown_spec(spec: Spec) -> dict[str, Any]:
    """The spec as it is stored and shown: without its webhook, whose address may be a secret."""
    return spec.model_copy(update={"webhook": None}).to_json()


def plan_view(planned: SweepPlan) -> schemas.Plan:
    choices = methods.picked(planned.spec), found_defaults.in_words(planned.spec)
    return schemas.Plan(
        spec=shown_spec(planned.spec),
        trials=planned.trials,
        warnings=planned.warnings,
        samples=planned.samples,
        picked=" ".join(filter(None, choices)) or None,
    )


def check_resources(spec: Spec, nodes: Sequence[Node]) -> None:
    """Refuse a request that these nodes, which no other can join, could never meet."""
    nodes = [replace(node, gpu_faults=[]) for node in nodes]  # Those GPUs may come back.
    need = sharing.resolve_resources(**spec.resources.model_dump(), demand=1, nodes=nodes)
    if why := sharing.why_unschedulable(need, nodes):
        raise BadInput(Mistake("resources", why))


def check_limits(spec: Spec, owner: User) -> None:
    need = sharing.resolve_resources(**spec.resources.model_dump(), demand=1, nodes=[])
    if why := sharing.why_over_limit(need, owner):
        raise BadInput(Mistake("resources", why))


def with_data(
    settings: Settings, planned: SweepPlan, progress: Progress | None = None
) -> SweepPlan:
    """Fetch the data set, which pins the plan to its fingerprint."""
    if planned.data is None:
        return planned
    try:
        data = DataStore(settings.home, settings.data_dir).fetch(planned.data.name, progress)
    except DataError as error:
        raise BadInput(Mistake("dataset", str(error))) from error
    return replace(planned, data=data)


def digest(planned: SweepPlan) -> str:
    """Equal for two submissions that would do the same work."""
    data = planned.data and planned.data.fingerprint
    if isinstance(planned, ScriptPlan):
        identity = [hashed_form(planned.given_spec), data, planned.code.digest]
    else:
        identity = [hashed_form(planned.spec), data]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def submit(
    db: Database, planned: SweepPlan, idempotency_key: str | None = None, owner: User = ADMIN
) -> Sweep:
    """Queue a plan whose data is fetched."""
    if idempotency_key and owner.name != ADMIN.name:  # Each user has their own keys.
        idempotency_key = f"{owner.name}\n{idempotency_key}"
    if earlier := control.submitted_before(db, idempotency_key, digest(planned)):
        return earlier
    planned = warm_start_sweeps.checked(db, planned)
    sweep_id, created = control.new_id(), None
    if not isinstance(planned, ScriptPlan):
        return _create(db, sweep_id, planned, idempotency_key, owner)
    # The code comes first, since a driver may take the sweep as soon as the ledger has it.
    storage = Storage(planned.storage_url, sweep_id)
    storage.write_file(CODE_ARCHIVE, planned.code.file)
    try:
        created = _create(db, sweep_id, planned, idempotency_key, owner)
        return created
    finally:
        if created is None or created.id != sweep_id:
            storage.remove()


def _create(
    db: Database, sweep_id: str, planned: SweepPlan, idempotency_key: str | None, owner: User
) -> Sweep:
    spec, script = planned.spec, planned if isinstance(planned, ScriptPlan) else None
    upload = script.upload if script else None
    subject = spec.dataset or Path(spec.program or "").stem[:150] or spec.make_trainer().name
    return control.create(
        db,
        sweep_id,
        name=spec.name or f"{subject}-{spec.method}",
        spec=shown_spec(spec),
        digest=digest(planned),
        planned=planned.trials,
        warnings=planned.warnings,
        data=planned.data,
        webhook=spec.webhook,
        idempotency_key=idempotency_key,
        owner=owner.name,
        code=member_code.with_origin(db, owner, upload) if upload else None,
        secret_values=script.secrets if script else None,
    )
