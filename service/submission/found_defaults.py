"""Finds the values that a script or a trainer would give the parameters that a spec varies.

A default that is in doubt is left out. Those that are found are stored with the spec.
"""

import ast
import inspect
import json
import posixpath
import re
import textwrap
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from depthsweep.service.submission import config_checks, script_options
from depthsweep.service.submission.script_options import DefaultsReplaced, called, calls_in
from depthsweep.service.submission.snapshot import CONFIGURATION, Snapshot
from depthsweep.sweeps.analysis.parameters import describe
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.spec import defaults
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import same
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_for
from depthsweep.sweeps.studies.plan import SweepPlan, first_trials
from depthsweep.trainers.script.adapters.options import plain_name
from depthsweep.trainers.script.config_file import ConfigFile
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace

_MOST_SOURCE_BYTES = 2**19
"""Of all the files that are read. Parsing takes about a hundred times as much memory."""
_LONGEST_VALUE = 200
_SETTINGS = (*CONFIGURATION, ".json")
_NAME_OF_SETTINGS = re.compile("conf|cfg|setting|param|arg|option|default", re.IGNORECASE)
_UNREADABLE = (DefaultsReplaced, SyntaxError, ValueError, RecursionError, MemoryError, OSError)
Candidates = dict[str, list[Any]]


def added_to(
    planned: SweepPlan, code: Snapshot | None = None, function: Callable[..., Any] | None = None
) -> SweepPlan:
    """The plan, with the defaults of its trainer, or of the script in `code`, or of `function`."""
    spec, found = planned.spec, {}
    wanted = {n: d for n, entry, d in defaults.varied(spec.parameters) if not entry.has_default}
    space = Space(spec, spec.make_trainer(), planned.data)
    takes_added_points = study_for(spec).supports(Capability.STEERING)
    if wanted and spec.find_defaults and not spec.has_arms and takes_added_points:
        if code is None:
            with suppress(Exception):  # A plug-in may need values that it has no defaults for.
                written = spec.parameter_defaults(in_range=False)
                found = space.values_of(space.resolve(written), wanted)
        else:
            with suppress(*_UNREADABLE):
                found = _agreed(_of_script(spec, list(wanted), code, function), list(wanted))
    found = {n: defaults.as_drawn(v, wanted[n]) for n, v in found.items() if _can_be_stored(v)}
    spec = spec.model_copy(update={"found_defaults": found})
    if not found:
        return replace(planned, spec=spec)
    samples = first_trials(Space(spec, space.trainer, planned.data), len(planned.samples))
    return replace(planned, spec=spec, samples=samples)


def _agreed(candidates: Candidates, names: list[str]) -> dict[str, Any]:
    declared = {name: candidates.get(plain_name(name), []) for name in names}
    return {n: own[0] for n, own in declared.items() if own and all(same(own[0], v) for v in own)}


def _can_be_stored(value: Any) -> bool:
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError):
        return False
    is_huge = isinstance(value, int | float) and abs(value) > 1e100
    return len(text) <= _LONGEST_VALUE and text.isprintable() and not is_huge


def _of_script(
    spec: Spec, names: list[str], code: Snapshot, function: Callable[..., Any] | None
) -> Candidates:
    if function:
        return _of_function(function)
    if spec.config:
        return _in_config(ConfigFile(spec.config, config_checks.content(spec.config, code)), names)
    words = [word for word in spec.command or () if not word.startswith("${")]
    if any(posixpath.splitext(word)[1] in _SETTINGS for word in words):
        return {}  # That file may hold other defaults than the source's.
    found: Candidates = {}
    with zipfile.ZipFile(code.file) as archive:
        modules = dict(_modules(archive, {*code.files}))
        unrelated = _with_other_parsers(modules)
        for path, tree in modules.items():
            for name, value in script_options.replacements_in(tree):
                found.get(name, []).append(value)
            if all(plain_name(name) in found for name in names):
                continue
            # The program's own options go before those of the modules that it imports.
            declared = script_options.defaults_in(tree)
            if path in unrelated:
                continue
            found = declared | found
            if (config := _hydra_config(path, tree, archive)) and not _has_overrides(words):
                found = _in_config(config, names) | found
    texts = (value for values in found.values() for value in values if isinstance(value, str))
    if any(text.endswith(_SETTINGS) for text in texts) or any(
        _names_settings(tree, code.files) for tree in modules.values()
    ):
        return {}  # The script may read that file without being told to.
    options = [one for tree in modules.values() for one in script_options.spellings_in(tree)]
    set_by_command = _set_by(spec.command or [], {*found}, options)
    return {name: values for name, values in found.items() if name not in set_by_command}


def _with_other_parsers(modules: dict[str, ast.Module]) -> set[str]:
    """The imported modules whose options may not be those that the program reads."""
    parsers = {path: script_options.parsers_in(tree) for path, tree in modules.items()}
    unrelated = set()
    for path in list(modules)[1:]:
        others = {kind for other, kinds in parsers.items() if other != path for kind in kinds}
        if others - script_options.PLAIN_PARSERS or (others and parsers[path]):
            unrelated.add(path)
    return unrelated


def _names_settings(tree: ast.Module, files: list[str]) -> bool:
    """A JSON file is as often an output, so it takes a further sign. Hydra's config is read."""
    texts = {*script_options.texts_in(tree)}
    for call in calls_in(tree):
        if called(call) == "hydra.main":
            texts -= {*script_options.texts_in(call)}
        given = (keyword for keyword in call.keywords if keyword.arg == "default")
        if any(text.endswith(".json") for one in given for text in script_options.texts_in(one)):
            return True
    present = {posixpath.basename(path) for path in files}
    return any(
        not path.endswith(".json")
        or path == ".json"  # The rest of its name is worked out as the script runs.
        or posixpath.basename(path) in present
        or _NAME_OF_SETTINGS.search(path)
        for path in texts
        if path.endswith(_SETTINGS) and " " not in path
    )


def _set_by(command: Sequence[str], names: set[str], options: list[set[str]]) -> set[str]:
    """The names that the command may set. Each of `options` is one option's spellings."""
    known = names.union(*options)
    # The words before the script are the interpreter's, as in `python -u train.py`.
    starts = (k for k, word in enumerate(command) if word == "${program}" or word.endswith(".py"))
    given = set()
    for word in command[next(starts, 0) :]:
        given.add(name := plain_name(word.lstrip("+").partition("=")[0]))
        if name in known:
            continue
        if re.match("-[A-Za-z]|@", word):  # Such as `-l0.5`, or a file of arguments.
            return known
        if name and word.startswith("--"):  # It may be shortened or negated.
            given |= {n for n in known if n.startswith(name) or name in (f"no{n}", f"no_{n}")}
    return given.union(*(spellings for spellings in options if spellings & given))


def _of_function(function: Callable[..., Any]) -> Candidates:
    # A wrapper may give the function other values than it is called with.
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return {}
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    if not isinstance(definition, ast.FunctionDef) or definition.name != function.__name__:
        return {}
    return script_options.defaults_in(definition) | script_options.fallbacks_in(definition)


def _in_config(config: ConfigFile, names: list[str]) -> Candidates:
    found = {name: config.values_of(name) for name in map(plain_name, names)}
    return {name: list(map(_typed, values)) for name, values in found.items() if values}


def _typed(value: Any) -> Any:
    """A YAML file's real numbers and booleans are read as text."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _has_overrides(words: list[str]) -> bool:
    return any(re.match(r"--config|-c[npd]|[^-].*=", word) for word in words)


def _hydra_config(path: str, tree: ast.AST, archive: zipfile.ZipFile) -> ConfigFile | None:
    """The primary config, unless a group is merged after it."""
    for call in calls_in(tree):
        given = {k.arg: k.value.value for k in call.keywords if isinstance(k.value, ast.Constant)}
        if called(call) == "hydra.main" and "config_name" in given:
            name = f"{given.get('config_path') or '.'!s}/{given['config_name']!s}"
            name = posixpath.join(CODE, posixpath.dirname(path), name.removesuffix(".yaml"))
            name = posixpath.normpath(f"{name}.yaml")
            if name in archive.namelist() and archive.getinfo(name).file_size < _MOST_SOURCE_BYTES:
                config = ConfigFile(name, archive.read(name))
                lists = (own for own in config.values_of("defaults") if isinstance(own, list))
                return None if any("_self_" in groups[:-1] for groups in lists) else config
    return None


def _modules(archive: zipfile.ZipFile, files: set[str]) -> Iterator[tuple[str, ast.Module]]:
    """The program, then the project's modules that it imports, nearest first."""
    named = Workplace.from_json(archive.read(MANIFEST)).files.values()
    paths = [path for path in dict.fromkeys(named) if path.endswith(".py") and path in files]
    if len(paths) != 1:
        return
    room, roots = _MOST_SOURCE_BYTES, (posixpath.dirname(paths[0]), "")
    for path in paths:
        if (room := room - archive.getinfo(f"{CODE}/{path}").file_size) < 0:
            return
        tree = ast.parse(archive.read(f"{CODE}/{path}"))
        if path != paths[0]:
            tree.body = [node for node in tree.body if not _is_for_running_alone(node)]
        yield path, tree
        imported = dict.fromkeys(_imported_files(tree, path, roots))
        paths += [one for one in imported if one in files and one not in paths]


def _is_for_running_alone(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return "__name__" in ast.unparse(node.test)
    return isinstance(node, ast.FunctionDef) and node.name == "main"


def _imported_files(tree: ast.AST, path: str, roots: tuple[str, ...]) -> Iterator[str]:
    """The paths at which each import could be found."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
        for folder in [path + "/.." * level] if level else roots:
            for name in names:
                stem = posixpath.normpath(posixpath.join(folder, *name.split(".")))
                yield from (f"{stem}.py", f"{stem}/__init__.py")


def in_words(spec: Spec) -> str | None:
    """For a plan: the defaults that the search knows, where they are from, and what it lacks."""
    if not (values := spec.parameter_defaults(in_range=False)):
        return None
    entries = {name: entry for name, entry, _ in defaults.varied(spec.parameters)}
    text = f"Defaults: {describe(values)}"
    if found := [name for name in values if not entries[name].has_default]:
        whose = "script" if spec.is_script else "trainer"
        which = f" for {listed(found)}" if len(found) < len(values) else ""
        text += f"; read from the {whose}{which}"
    if lacking := [name for name in entries if name not in values and not entries[name].when]:
        text += f". For the gain over the defaults, give {listed(lacking)} a `default`"
    return f"{text}."
