"""Follows how a script takes its parameters."""

from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.interface import UNREAD_PARAMETERS
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.invocation import Invocation


class Delivery(RunCheck):
    def __init__(self, invocation: Invocation) -> None:
        self._invocation, self._params = invocation, invocation.script.params
        self._read: dict[str, str] = {}
        """Each parameter that it has read, and from where."""
        self._read_arguments = self._uses_wandb = self._has_ended = False

    def hear_message(self, message: Mapping[str, Any]) -> None:
        if "read" in message:
            self._read.setdefault(message["read"], message["how"])
        self._uses_wandb |= message.get("logger") == "wandb"
        self._read_arguments |= "read_arguments" in message

    def conclude(self) -> None:
        self._has_ended = True

    def received(self) -> dict[str, str]:
        """How the script has taken each parameter so far."""
        unread = self.unread_parameters()
        ways = {name: f"read from {how}" for name, how in self._read.items()}
        other = "it reads its arguments" if self._read_arguments else "cannot tell"
        return {k: "not read" if k in unread else ways.get(k, other) for k in self._params}

    def unread_parameters(self) -> list[str]:
        """Those that a script with wandb has taken from neither its config nor its arguments."""
        if not self._uses_wandb or self._read_arguments:
            return []
        unread = sorted(self._params.keys() - self._read.keys())
        return [] if unread and self._invocation.may_get_parameters_unseen() else unread

    def details(self) -> dict[str, Any]:
        return {UNREAD_PARAMETERS: self._has_ended and self.unread_parameters()}
