"""Decides which sweeps may run only on nodes that keep their code apart from the service."""

from collections.abc import Sequence
from dataclasses import replace

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import Forbidden
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.domain.records import Code
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.scheduling.sharing import NO_NODE_SEPARATES
from depthsweep.sweeps.spec.model import Spec


def needs_separation(
    settings: Settings, db: Database, owner: User, spec: Spec, upload: Code | None
) -> bool:
    """Whether the sweep runs code that a member chose, and the operator does not trust members.

    An upload belongs to whoever first submitted it, so an admin's `rerun` does not vouch for it.
    """
    if settings.trust_members:
        return False
    return is_members_code(owner.admin, spec, upload and with_origin(db, owner, upload))


def with_origin(db: Database, owner: User, upload: Code) -> Code:
    """The upload as `owner`'s sweep stores it, marked if it comes from a member."""
    from_member = upload.from_member or not owner.admin or users.is_members_upload(db, upload.hash)
    return replace(upload, from_member=from_member)


def is_members_code(owner_is_admin: bool, spec: Spec, upload: Code | None) -> bool:
    if upload:
        return not owner_is_admin or upload.from_member
    return bool(not owner_is_admin and spec.environment and spec.environment.chooses_code)


def check_can_be_separated(nodes: Sequence[Node]) -> None:
    """Raise `Forbidden` if none of the workers keeps code apart. With no worker, a sweep waits."""
    workers = [node for node in nodes if node.cpus]
    if workers and not any(node.separates_code for node in workers):
        raise Forbidden(NO_NODE_SEPARATES)
