"""Who owns sweeps and data sets, and how much of the cluster they may use."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class User:
    name: str
    admin: bool = False
    max_cpus: int | None = None
    max_gpus: int | None = None
    """With `max_cpus`, the most that all their sweeps together may use at once."""

    def may_change(self, owner: str) -> bool:
        return self.admin or self.name == owner


ADMIN = User(name="admin", admin=True)
"""Whoever holds the service's own token, or works on the machine itself."""


@dataclass(frozen=True, kw_only=True)
class Account(User):
    removed: bool = False
    cpu_hours: float = 0.0
    gpu_hours: float = 0.0
    """What their jobs have held, whether or not they kept it busy."""
