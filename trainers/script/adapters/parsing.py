"""One call of a parser: gives it each value in the form that it takes, and tells what it got."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import arguments, channel, edits, survey
from .edits import Edit
from .handover import handover, parameters
from .null_text import with_null_text
from .options import UNKNOWN, Form, Option, agrees, fits, forms_for, plain_name, was_changed
from .seed_settings import leaves, seed_names

ARRIVED, CHANGED, LEFT, NOT_GIVEN = "arrived", "changed", "left", "not given"
"""What a parser can make of a parameter."""

_leftovers: list[list[str]] = []


class Subcommand(NamedTuple):
    word: str
    options: Sequence[Option]


def is_command_line(words: Sequence[str]) -> bool:
    """A parser may also be given other words, or none in order to learn its defaults."""
    plain, sent = arguments.unwatched(words), handover().sent.values()
    return (
        any(words is rest for rest in _leftovers)
        or plain == arguments.unwatched(sys.argv)[1:]
        or any(edits.find(plain, words or ()) is not None for words in sent)
    )


class Parse:
    """Give the parser `words`, and then call `ended`.

    `abbreviates` is whether the parser takes `--lr` for `--lr_decay`. `as_override` gives the
    words for a parameter that has no option. What is added stands `before` that word.
    """

    def __init__(
        self,
        given: Sequence[str],
        options: Sequence[Option],
        *,
        from_command_line: bool,
        subcommand: Subcommand | None = None,
        abbreviates: bool = False,
        as_override: Callable[[str, Any], str] | None = None,
        before: str | None = None,
    ) -> None:
        if None in parameters().values():
            options = with_null_text(options)
        self._given, self._options = arguments.unwatched(given), options
        self._subcommand, self._abbreviates = subcommand, abbreviates
        self._as_override, self._from_command_line = as_override, from_command_line
        self._before = subcommand.word if subcommand else before
        self._edits: list[Edit] = []
        self._forms: dict[str, list[Form]] = {}
        self._not_given: dict[str, list[Form]] = {}
        self._without_option: dict[str, list[str]] = {}
        self._withheld: list[str] = []
        self._positionals: list[tuple[int, Edit]] = []
        for name, sent in handover().sent.items():
            self._plan(name, sent)
        if handover().in_config and from_command_line and not as_override:
            self._repeat_config()
        self._edits += [edit for _, edit in sorted(self._positionals)]
        self._seeds = self._seed_forms() if from_command_line else []
        self.words = edits.apply(self._given, [*self._edits, *self._seed_edits(handover().seed)])
        if self._edits or self._seeds:
            made = [*self._edits, *self._seed_edits("${seed}")]
            channel.send(edits=made, withheld=bool(self._withheld))
        if from_command_line:
            sent_words = filter(None, handover().sent.values())
            are_whole = all(edits.find(self._given, words) is not None for words in sent_words)
            arguments.reach_parser(given, are_whole=are_whole)

    def _plan(self, name: str, sent: list[str] | None) -> None:
        value, below = parameters()[name], self._subcommand
        place = edits.find(self._given, sent or ())
        forms = forms_for(name, value, self._options)
        if sent is None or (place is None and (sent or not self._from_command_line)):
            self._not_given[name] = forms
        elif sent and not sent[0].startswith("--"):  # The command has asked for `name=value`.
            self._without_option[name] = sent
        elif below and forms_for(name, value, below.options):
            if place is not None and place < self._given.index(below.word):
                self._edits.append(Edit(sent, sent, last=True))
        elif forms:
            self._give(name, sent, forms)
        elif self._as_override:
            self._edits.append(Edit(sent, [self._as_override(name, value)], last=True))
            self._forms[name] = []
        elif sent:
            self._without_option[name] = sent
            if self._abbreviates and self._longer_flags(name):
                self._edits.append(Edit(sent, []))
                self._withheld += sent

    def _give(self, name: str, sent: list[str], forms: list[Form]) -> None:
        self._forms[name], option = forms, forms[0].option
        words = [word for form in forms for word in form.words]
        greedy = any(form.option.several and not form.option.positional for form in forms)
        edit = Edit(sent, words, option.positional, greedy, self._before)
        if option.positional:
            self._positionals.append(
                ([candidate.dest for candidate in self._options].index(option.dest), edit)
            )
        else:
            self._edits.append(edit)

    def _repeat_config(self) -> None:
        """An option's default may be laid over the file's setting of that name."""
        used = {str(word).partition("=")[0] for word in self._given}
        free = [
            option
            for option in self._options
            if not option.positional and used.isdisjoint([*option.flags, *option.switches])
        ]
        for name, value in leaves(parameters()):
            # `epochs` is not `epoch` here, where nothing says that an option is meant.
            named = [
                candidate
                for candidate in free
                if plain_name(candidate.dest) != plain_name(f"{name}s")
            ]
            for form in filter(fits, forms_for(name, value, named)):
                greedy = form.option.several
                self._edits.append(Edit([], form.words, greedy=greedy, before=self._before))

    def _longer_flags(self, name: str) -> list[str]:
        return [flag for flag in self._flags() if flag.startswith(f"--{name}")]

    def _flags(self) -> list[str]:
        return [flag for option in self._options for flag in (*option.flags, *option.switches)]

    def _seed_forms(self) -> list[Form]:
        if not handover().offers_seed:
            return []
        usable = [
            option
            for option in self._options
            if option.flags and not (option.choices or option.repeated or option.convert is bool)
        ]
        named = {
            plain_name(flag): candidate
            for candidate in usable
            for flag in (candidate.dest, *candidate.flags)
        }
        chosen = {named[name].dest: named[name] for name in seed_names(named)}
        fixed = {word.partition("=")[0] for word in handover().fixed_words}
        swept = {form.option.dest for forms in self._forms.values() for form in forms}
        return [
            forms_for(dest, handover().seed, [option])[0]
            for dest, option in chosen.items()
            if dest not in swept and fixed.isdisjoint(option.flags)
        ]

    def _seed_edits(self, seed: object) -> list[Edit]:
        spelled = (
            [w.replace(str(handover().seed), str(seed)) for w in f.words] for f in self._seeds
        )
        return [Edit([], words, before=self._before) for words in spelled]

    def ended(self, value_of: Callable[[str], Any], leftover: Sequence[str] = ()) -> list[str]:
        """`value_of` takes a destination. Returns the words that the parser has not taken."""
        leftover = [*arguments.unwatched(leftover), *self._withheld]
        if self._from_command_line and not self._as_override:
            survey.tell_options(self._options, value_of)
        for form in self._seeds:
            channel.send(seed_given=form.words[0].partition("=")[0])
        for name, forms in self._forms.items():
            self._compare(name, forms, value_of)
        for name, forms in self._not_given.items():
            parsed = [value_of(form.option.dest) for form in forms]
            if forms and not all(map(agrees, (form.expected for form in forms), parsed)):
                _tell(
                    name, NOT_GIVEN, f"the script's parser was not given it, and has {parsed[0]!r}"
                )
        for name, sent in self._without_option.items():
            if edits.find(leftover, sent[:1]) is None:
                _tell(name, ARRIVED, "its arguments")
            else:
                _tell(name, LEFT, self._no_option(name))
        return leftover

    def _compare(self, name: str, forms: list[Form], value_of: Callable[[str], Any]) -> None:
        for form in forms:
            if was_changed(form, parsed := value_of(form.option.dest)):
                how = f"from {' '.join(form.words)}" if form.words else "as no argument gives that"
                if form.expected is None and isinstance(parsed, str):
                    how += (
                        ", which is text and not None; make None the option's default, or write "
                        "in the spec the text that the script takes for it"
                    )
                _tell(name, CHANGED, f"the script's parser has {parsed!r:.200} {how}")
                return
        words = " ".join(word for form in forms for word in form.words)
        _tell(name, ARRIVED, f"its arguments, as {words or 'the default'}" if forms else "Hydra")

    def names(self) -> dict[str, str]:
        """The parameter of each destination that was given one."""
        return {form.option.dest: name for name, forms in self._forms.items() for form in forms}

    def _no_option(self, name: str) -> str:
        from difflib import get_close_matches

        near = self._longer_flags(name) or get_close_matches(f"--{name}", self._flags(), 1, 0.8)
        hint = f" (if {near[0]} is meant, name the parameter {near[0].lstrip('-')})" if near else ""
        return f"the script's parser has no option --{name}{hint}"


def hand_back(leftover: list[str]) -> list[str]:
    """What the script goes on to do with these shows whether the parameters among them count."""
    if any(edits.find(leftover, sent or ()) is not None for sent in handover().sent.values()):
        leftover = arguments.Watched(leftover)
    _leftovers[:] = [*_leftovers[-9:], leftover]
    return leftover


def _tell(name: str, fate: str, how: str) -> None:
    channel.send(parameter=name, fate=fate, how=how)


def attribute_of(holder: Any) -> Callable[[str], Any]:
    return lambda dest: getattr(holder, dest, UNKNOWN)
