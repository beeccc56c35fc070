"""Queues a home's sweep anew, with the copy of the code that it has kept."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from depthsweep.service.home import data_removal, serving, starters
from depthsweep.service.home.loans import Loan
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.service.places.home_client import HomeClient
from depthsweep.service.runtime.claiming import claim
from depthsweep.service.submission import copying, member_code, snapshot, submission
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Forbidden, Mistake
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.ledger import users
from depthsweep.sweeps.spec.model import Spec, spec_of

_KEYS_OF_THE_CODE = ("program", "command", "config", "environment")
_MEMBERS_CODE = (
    "this sweep's code is a member's, and nothing here would keep it apart. "
    "If you trust it, put DEPTHSWEEP_TRUST_MEMBERS=true before this command"
)


def queue_again(
    home: HomeClient, sweep_id: str, overrides: Sequence[str], *, with_secrets: bool
) -> str:
    """Returns the new sweep's id. If the first ran on Slurm, this is submitted as it was.

    Its script gets the variables and the Python of the first. It gets this process's secrets, and
    for any that are not set, those of the first if that is the admin's.
    """
    settings, db = home.settings, home.db
    # While a sweep is with Slurm, the home's ledger lacks the changes to its spec.
    earlier = replace(copying.original(db, sweep_id), spec=home.sweep(sweep_id).spec)
    spec, owner = spec_of(earlier), users.accounts(db)[earlier.owner]
    # A service keeps an upload apart by its mark, which the new sweep inherits.
    is_kept_apart = earlier.code and serving.is_served(settings.home)
    if member_code.needs_separation(settings, db, owner, spec, earlier.code) and not is_kept_apart:
        raise Forbidden(_MEMBERS_CODE)
    if spec.secret_names and earlier.owner != ADMIN.name and not with_secrets:
        why = f"{earlier.owner}'s code would get your {', '.join(spec.secret_names)}"
        raise Conflict(f"{why}; add --with-secrets if you trust it")
    code = None
    if spec.is_script:
        code = snapshot.of_archive(StoredCode.of(settings.storage_url, earlier).archive)
    secrets = {**copying.secrets_for(db, earlier, ADMIN), **os.environ}
    raw, sent = earlier.spec_text.encode(), submission.Sent(earlier.code, secrets, original=earlier)
    try:
        plan = submission.plan(settings, raw, overrides, sent=sent, kept_code=code)
    except BadInput as error:
        raise error.without_lines() from None
    _check_same_code(spec, plan.spec)
    plan = submission.with_data(settings, plan)
    record = starters.read(settings, sweep_id)
    if spec.is_script and not record:  # It came over HTTP, and gets nobody's variables.
        with data_removal.data_held(settings, plan.data):
            return submission.submit(db, plan).id
    with claim(settings, db, plan, fresh=True) as claimed:  # No service starts it meanwhile.
        if record:
            starters.keep(settings, claimed.sweep_id, record)
        if job := Loan(settings, sweep_id).record():
            folder = Path(job.folder) if Path(job.folder).is_dir() else Path.cwd()
            Loan(settings, claimed.sweep_id).submit(db, job.options, folder)
    return claimed.sweep_id


def _check_same_code(before: Spec, after: Spec) -> None:
    changed = [key for key in _KEYS_OF_THE_CODE if getattr(before, key) != getattr(after, key)]
    if not set(after.commits) <= set(before.commits):
        changed.append("variants")
    if changed:
        why = "a rerun keeps the sweep's code and how it is started; `run` a spec to change that"
        raise BadInput(*(Mistake(key, why) for key in changed))
