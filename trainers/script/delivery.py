"""Checks that a script has got the parameters and the seed that are recorded for it."""

from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.interface import UNREAD_PARAMETERS, Unsound
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.adapters.options import agrees
from depthsweep.trainers.script.adapters.parsing import ARRIVED, CHANGED, LEFT, NOT_GIVEN
from depthsweep.trainers.script.by_hand import ByHand
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.config_file import SUFFIXES
from depthsweep.trainers.script.details import COMMAND, PINNED_SEED
from depthsweep.trainers.script.forks import ReportedValues
from depthsweep.trainers.script.invocation import Invocation
from depthsweep.trainers.script.pins import Pins
from depthsweep.trainers.script.reports import MetricReport


class Delivery(RunCheck):
    def __init__(self, invocation: Invocation) -> None:
        self._invocation, self._script = invocation, invocation.script
        self._params = invocation.script.params
        self._pins, self._by_hand = Pins(invocation.sources), ByHand(invocation)
        self._reported = ReportedValues(self._params)
        self._fates: dict[str, tuple[str, str]] = {}
        """What its parsers have made of each parameter, and how."""
        self._overwrites: dict[str, Mapping[str, Any]] = {}
        """The latest word on each destination, since a script may put its arguments back."""
        self._from_wandb: set[str] = set()
        self._looks = 0
        """At its arguments, other than by a parser."""
        self._saw_arguments_as_text = self._is_given_all = self._has_opened_config = False
        self.uses_wandb = self._has_ended = False
        self.seed_given_as: str | None = None

    def hear_message(self, message: Mapping[str, Any]) -> None:
        self._pins.hear_message(message)
        self._by_hand.hear_message(message)
        if "fate" in message:
            self._hear_fate(message["parameter"], message["fate"], message["how"])
        elif "read" in message:
            self._from_wandb.add(message["read"])
        elif "overwritten" in message:
            self._overwrites[message["dest"]] = message
        elif "unrecognized" in message:
            for name, (fate, how) in self._fates.items():
                if fate == LEFT and name in message["unrecognized"]:
                    raise Unsound(self._not_arrived(name, how))
        self._looks += message.get("looks", 0)
        self.seed_given_as = message.get("seed_given", self.seed_given_as)
        self.uses_wandb |= message.get("logger") == "wandb"
        self._saw_arguments_as_text |= "arguments_as_text" in message
        self._is_given_all |= "read_arguments" in message
        self._has_opened_config |= "opened_config" in message

    def _hear_fate(self, name: str, fate: str, how: str) -> None:
        """Of several parsers, the last that has an option for it decides."""
        before = self._fates.get(name, (None,))[0]
        if fate in (ARRIVED, CHANGED) or before in (None, NOT_GIVEN, fate):
            self._fates[name] = fate, how

    def hear_report(self, report: MetricReport) -> None:
        self._reported.hear_report(report, self._invocation.inherited)
        # Whether a value was dropped shows only at the end, since a second parser may yet take it.
        for name, (fate, _) in self._fates.items():
            if fate == CHANGED and not self._invocation.mentions("wandb"):
                self._check(name)

    def conclude(self) -> None:
        self._has_ended = True
        self.check()

    def check(self) -> None:
        """Raises `Unsound` for what has not arrived so far."""
        self._judge_overwrites()
        for name in self._params:
            self._check(name)
        self._reported.check(self._invocation.inherited, self._invocation.sources)

    def _judge_overwrites(self) -> None:
        for message in self._overwrites.values():
            name, value = message["overwritten"], message.get("value")
            if "value" in message and (cure := self._cure_for_overwrite(message)):
                how = f"the script put {value!r:.200} in its place after parsing it"
                self._hear_fate(name, CHANGED, f"{how}; {cure}")

    def _cure_for_overwrite(self, message: Mapping[str, Any]) -> str | None:
        """None if the script may have worked the value out from the parameter."""
        name, dest, value = message["overwritten"], message["dest"], message["value"]
        invocation, sources = self._invocation, self._invocation.sources
        if name in invocation.inherited and agrees(invocation.inherited[name], value):
            return f"that is its parent's, and a fork must keep its own {name} when it resumes"
        file = sources.file_that_sets(dest, value)
        if file and file.lower().endswith(SUFFIXES):
            return f"if that is from {file}, set `config: {invocation.named(file)}`"
        if file:
            return f"{file} must let its arguments win over its own settings"
        are_numbers = all(isinstance(side, (int, float)) for side in (value, message["parsed"]))
        if are_numbers and not sources.may_assign(dest):
            return "if that is from a file, name the file in `config:`"
        return None

    def _check(self, name: str) -> None:
        if not self._is_unread(name):
            return
        fate, how = self._fates.get(name, (None, ""))
        if fate == CHANGED:
            raise Unsound(f"{name} was sent as {self._params[name]!r}, but {how}")
        if self._from_wandb:  # It is there with the others, for whenever the script needs it.
            return
        if config := self._script.config:
            raise Unsound(
                f"the script never opened {config}, which holds the parameters; name the file "
                "that it reads in `config`, or give it this one in `command`"
            )
        if fate or (not self.uses_wandb and self._invocation.sources.config_with(name)):
            raise Unsound(self._not_arrived(name, how or "the script never read its arguments"))

    def _not_arrived(self, name: str, how: str) -> str:
        if file := self._invocation.sources.config_with(name):
            cure = f"if it reads {name} from {file}, set `config: {self._invocation.named(file)}`"
        elif name not in self._invocation.arguments:
            cure = "add ${args} to `command`"
        elif not self._invocation.is_python and self._fates.get(name, ("",))[0] == NOT_GIVEN:
            cure = 'the shell script must pass "$@" on'
        else:
            cure = "if it reads its settings from a file, name that file in `config:`"
        return f"{name} did not arrive: {how}; {cure}"

    def _is_unread(self, name: str) -> bool:
        """False wherever we cannot tell."""
        invocation, fate = self._invocation, self._fates.get(name, (None,))[0]
        if fate == ARRIVED or name in self._from_wandb or self._is_given_all:
            return False
        if invocation.mentions("DEPTHSWEEP_PARAMS"):
            return False
        if self._script.config:
            return invocation.is_python and not self._has_opened_config
        if fate == CHANGED:
            return True
        if macros.uses(self._script.command, "args_json", "args_json_file"):
            return False
        if name not in invocation.arguments:
            return invocation.is_python or fate is not None
        if self._looks > 0 or (self._saw_arguments_as_text and not fate):
            return False
        if not invocation.arguments[name]:  # A switch that is off has no word to read.
            return False
        return not invocation.launcher_may_take(name, is_passed_on=fate == LEFT)

    def unread_parameters(self) -> list[str]:
        return sorted(filter(self._is_unread, self._params))

    def received(self) -> dict[str, str]:
        """How the script has taken each parameter so far."""
        self._judge_overwrites()
        return {name: self._how_received(name) for name in self._params}

    def _how_received(self, name: str) -> str:
        fate, how = self._fates.get(name, (None, ""))
        if name in self._from_wandb:
            return "read from wandb.config"
        if fate == ARRIVED:
            return f"read from {how}"
        if self._is_unread(name):
            return "changed" if fate == CHANGED else "not read"
        if self._script.config:
            return f"written to {self._script.config}"
        return "it reads its arguments" if self._looks > 0 or self._is_given_all else "cannot tell"

    def pinning_line(self) -> str | None:
        invocation = self._invocation
        was_given_seed = bool(
            self.seed_given_as
            or invocation.has_seeded_config
            or macros.uses(self._script.command, "seed")
            or invocation.mentions("DEPTHSWEEP_SEED")
            or self._is_given_all
        )
        if self._script.reseed:
            return None
        return self._pins.pinning_line(invocation.seed, was_given_seed=was_given_seed)

    def details(self) -> dict[str, Any]:
        if not self._has_ended:
            return {}
        return {
            UNREAD_PARAMETERS: self.unread_parameters(),
            PINNED_SEED: self.pinning_line(),
            COMMAND: self._by_hand.words(),
        }
