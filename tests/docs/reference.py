"""Regenerates the manual's reference tables: `python -m tests.docs.reference`.

Commands and routes come wholly from the code. For settings and fields the code gives the rows, and
the page keeps each row's meaning. A new row starts with its field's `description`, if it has one.
"""

import re
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import typer

from depthsweep.service.cli import main
from depthsweep.service.config.settings import Settings
from depthsweep.service.presentation import schemas
from depthsweep.service.runtime.app import create_app
from depthsweep.sweeps.studies.combinations import FEATURES, INCOMPATIBLE

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / name for name in ("api-reference.md", "commands.md", "search.md", "settings.md")]
UNDESCRIBED = "**Undescribed**"
_TABLE = re.compile(r"(<!-- generated: (\S+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
_FIRST_AND_LAST_CELL = re.compile(r"^\| (`\S+`) \|(?:.*\|)? (.+) \|$", re.MULTILINE)


def _first_paragraph(text):
    return " ".join(text.partition("\n\n")[0].split()).removesuffix(".")


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _leaves(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def _commands(_, *, places):
    """Those that take these of `--home` and `--url`. One with neither needs no service."""
    yield "Command", "Options", "Does"
    for name, command in _leaves(typer.main.get_command(main.app)):
        taken = {one.name for one in command.params} & {"home", "url"}
        if name.startswith("data "):  # These mean this machine's home, unless told otherwise.
            taken = {"home"}
        if places != (taken or {"url" if name == "logout" else "home"}):
            continue
        usage, options = [name], []
        for one in command.params:
            if one.param_type_name == "argument":
                word = one.metavar or one.name.upper()
                usage.append(word if one.required else f"[{word}]")
            elif not one.hidden and one.name not in ("home", "url"):
                options.append(one.opts[0])
        yield f"`{' '.join(usage)}`", _listed(options), _first_paragraph(command.help)


def _routes(_):
    yield "Route", "Query", "Does"
    for path, methods in create_app(MagicMock()).openapi()["paths"].items():
        for method, route in methods.items():
            query = [one["name"] for one in route.get("parameters", []) if one["in"] == "query"]
            name, does = route["summary"].capitalize(), route.get("description", "")
            if " " in name or not does:  # A name of one word adds nothing to a description.
                does = f"{name}. {does}"
            yield f"`{method.upper()} {path}`", _listed(query), _first_paragraph(does)


def _meaning(written, cell, field):
    if written.get(cell, UNDESCRIBED) != UNDESCRIBED:
        return written[cell]
    return _first_paragraph(field.description or UNDESCRIBED)


def _settings(written):
    yield "Variable", "Default", "Meaning"
    for name, field in Settings.model_fields.items():
        cell = f"`DEPTHSWEEP_{name.upper()}`"
        default = "" if field.default in (None, []) else f"`{field.default}`"
        yield cell, default, _meaning(written, cell, field)


def _fields(written, *, model, heading):
    yield heading, "Meaning"
    for name, field in (model.model_fields | model.model_computed_fields).items():
        yield f"`{name}`", _meaning(written, f"`{name}`", field)


def _combinations(written):
    yield "Feature", "Cannot go with"
    for name in FEATURES:
        pairs = [pair[:2] for pair in INCOMPATIBLE if name in pair[:2]]
        others = [other for other in FEATURES if any(other in pair for pair in pairs)]
        yield f"`{name}`", _listed(other for other in others if other != name) or "(none)"


TABLES = {
    "combinations": _combinations,
    "local-commands": partial(_commands, places={"home"}),
    "sweep-commands": partial(_commands, places={"home", "url"}),
    "remote-commands": partial(_commands, places={"url"}),
    "routes": _routes,
    "settings": _settings,
    "sweep": partial(_fields, model=schemas.Sweep, heading="A sweep's field"),
    "trial": partial(_fields, model=schemas.Trial, heading="A trial's field"),
    "ranking": partial(_fields, model=schemas.Standings, heading="A ranking's field"),
    "changes": partial(_fields, model=schemas.Change, heading="Key of `PATCH /sweeps/{id}`"),
}


def _table(found):
    start, name, old, end = found.groups()
    head, *rows = TABLES[name](dict(_FIRST_AND_LAST_CELL.findall(old)))
    lines = (f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
    return f"{start}\n{''.join(lines)}\n{end}"


def regenerated(text):
    return _TABLE.sub(_table, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page.read_text(encoding="utf-8")), encoding="utf-8")
