"""The command that repeats a run in the project's folder, with no depthsweep."""

from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.adapters import edits
from depthsweep.trainers.script.function import PICKLE
from depthsweep.trainers.script.invocation import Invocation


class ByHand:
    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._edits: list[list[edits.Edit]] = []
        """Those of each call of a parser."""
        self._needs_the_sweep = self._has_seed_option = self._reaches_a_parser = False

    def hear_message(self, message: Mapping[str, Any]) -> None:
        if "edits" in message:
            known = [edit for made in self._edits for edit in made]
            made = (edits.Edit(*edit) for edit in message["edits"])
            self._edits += filter(None, [[edit for edit in made if edit not in known]])
        self._has_seed_option |= "seed_given" in message
        self._reaches_a_parser |= message.get("fate") == "arrived"
        self._needs_the_sweep |= bool(
            message.get("withheld")
            or message.get("only_here")
            or message.get("how") == "wandb.config"
        )

    def words(self) -> list[str] | None:
        """The macros for the Python, the seed, the folders and variables stay as they are."""
        if not self._is_possible():
            return None
        invocation, script = self._invocation, self._invocation.script
        command = list(script.command[script.command[0] == "${env}" :])
        texts = {"program": script.program or "", "env": "env"}
        files = invocation.site.workplace.files
        start = next((k for k, w in enumerate(command, 1) if w == "${program}" or w in files), 1)
        head, tail = (
            macros.expand(part, script.params, texts, invocation.uses_hydra)
            for part in (command[:start], command[start:])
        )
        for made in self._edits:
            tail = edits.apply(tail, made)
        needs_env = "=" in head[0] or head[0].startswith("-")
        return [*(["env"] if needs_env else []), *head, *tail]

    def _is_possible(self) -> bool:
        invocation, script = self._invocation, self._invocation.script
        # A launcher that passes no parameter on would not pass a seed on either.
        loses_seed = self._has_seed_option and not (invocation.is_python or self._reaches_a_parser)
        return not (
            self._needs_the_sweep
            or loses_seed
            or script.config
            or script.reseed
            or script.in_generations
            or invocation.has_ranks
            or invocation.has_mended_files
            or macros.uses(script.command, "args_json_file")
            or (invocation.site.original / PICKLE).exists()
        )
