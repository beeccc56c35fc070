"""Reads the defaults of a script's options from its source, without running it."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from depthsweep.trainers.script.adapters.options import plain_name

UNKNOWN: Any = object()
"""The default of an option that has none, or whose default is worked out as the script runs."""
Declared = Iterator[tuple[str, Any]]

_OPTION_MAKERS = ("add_argument", "add_option", "option")
_SIGNATURE_PARSERS = ("Fire", "typer.run", "tyro.cli", "HfArgumentParser", "simple_parsing.parse")
PLAIN_PARSERS = {"ArgumentParser", "OptionParser"}
"""Those that have only the options which are added to them."""
_PARSERS = {*PLAIN_PARSERS, *_SIGNATURE_PARSERS, "LightningCLI", "hydra.main", "command"}
_OTHER_SOURCES = {"default_map", "default_config_files", "auto_envvar_prefix", "namespace"}
"""Arguments of parsers through which any default may be replaced."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class DefaultsReplaced(Exception):
    """The script may replace any of its defaults as it runs."""


def defaults_in(tree: ast.AST) -> dict[str, list[Any]]:
    """Every default that is declared for each option, by its name with `_` for `-`.

    It knows argparse, optparse, click, absl, typer, fire, tyro, HfArgumentParser, simple_parsing
    and `wandb.init(config=…)`. Raises `DefaultsReplaced`.
    """
    found = defaultdict(list)
    for name, value in _Reader(tree).declared():
        found[plain_name(name)].append(value)
    return found


def replacements_in(tree: ast.AST) -> Declared:
    """What `set_defaults` gives, also to another module's options. Raises `DefaultsReplaced`."""
    for call in calls_in(tree):
        if called(call).endswith(".set_defaults"):
            if any(keyword.arg is None for keyword in call.keywords):
                raise DefaultsReplaced
            reader = _Reader(tree)
            yield from ((str(k.arg), reader.value(k.value)) for k in call.keywords)


def parsers_in(tree: ast.AST) -> set[str]:
    """The kinds of parser that a module makes."""
    names = {name for call in calls_in(tree) for name in (called(call), _last_name(call))}
    renamed = {node.name for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    return (names | renamed) & _PARSERS


def spellings_in(tree: ast.AST) -> Iterator[set[str]]:
    """All the names of each option, such as `l` and `lr`."""
    for call in calls_in(tree):
        if _last_name(call) in _OPTION_MAKERS:
            given = [*call.args, *(k.value for k in call.keywords if k.arg == "dest")]
            texts = (text for node in given for text in texts_in(node))
            yield {plain_name(part.strip()) for text in texts for part in text.split("/")}


def texts_in(tree: ast.AST) -> Iterator[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return (value for value in constants if isinstance(value, str))


def fallbacks_in(function: _Function) -> dict[str, list[Any]]:
    """The defaults in a function's calls such as `params.get("lr", 0.1)`."""
    found, reader = defaultdict(list), _Reader(function)
    getters = [f"{argument.arg}.get" for argument in function.args.args[:1]]
    for call in calls_in(function):
        if called(call) in getters and len(call.args) == 2:
            name, value = map(reader.value, call.args)
            found[plain_name(str(name))].append(value)
    return found


def calls_in(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def called(call: ast.Call) -> str:
    """The last two parts of the name that is called, such as `wandb.init`."""
    function = call.func
    if not isinstance(function, ast.Attribute):
        return getattr(function, "id", "")
    owner = getattr(function.value, "id", None) or getattr(function.value, "attr", "")
    return f"{owner}.{function.attr}"


def _last_name(call: ast.Call) -> str:
    return called(call).rpartition(".")[2]


class _Reader:
    def __init__(self, tree: ast.AST) -> None:
        self._tree, self._definitions = tree, dict[str, ast.AST]()
        self._assigned: dict[str, ast.expr] = {}
        self._changes: Counter[str] = Counter()
        for node in ast.walk(tree):
            match node:
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    self._assigned[name] = value
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    self._changes[name] += 1
                case (
                    ast.Subscript(value=ast.Name(name), ctx=ast.Store())
                    | ast.Attribute(value=ast.Name(name), attr="update")
                ):
                    self._changes[name] += 1
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    self._definitions[name] = node

    def value(self, node: ast.expr | None) -> Any:
        """Of a literal, or of a name that is given one once and never changed."""
        if isinstance(node, ast.Name) and self._changes[node.id] == 1:
            node = self._assigned.get(node.id)
        match node:
            case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords):
                items = {keyword.arg: self.value(keyword.value) for keyword in keywords}
                return UNKNOWN if None in items else items
            case ast.Dict(keys=keys, values=values) if None not in keys:
                return {
                    str(self.value(k)): self.value(v) for k, v in zip(keys, values, strict=True)
                }
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return [self.value(part) for part in parts]
        try:
            return UNKNOWN if node is None else ast.literal_eval(node)
        except (ValueError, TypeError):
            return UNKNOWN

    def declared(self) -> Declared:
        for call in calls_in(self._tree):
            name, keywords = called(call), {keyword.arg: keyword.value for keyword in call.keywords}
            last = name.rpartition(".")[2]
            sets_defaults = last in ("set_defaults", "set_default")
            is_parsing = "pars" in last.lower() or last in ("command", "group", "dict")
            if (is_parsing and _OTHER_SOURCES & keywords.keys()) or (
                sets_defaults and (None in keywords or call.args)
            ):
                raise DefaultsReplaced
            if sets_defaults:
                yield from ((str(key), self.value(value)) for key, value in keywords.items())
            elif last in _OPTION_MAKERS:
                yield from self._of_option(call, keywords)
            elif last.startswith("DEFINE_") and call.args:
                default = call.args[1] if call.args[1:] else keywords.get("default")
                yield str(self.value(call.args[0])), self.value(default)
            elif name == "wandb.init":
                yield from _by_dotted_name(self.value(keywords.get("config")))
            elif {name, last} & {*_SIGNATURE_PARSERS} and call.args and "default" not in keywords:
                for target in getattr(call.args[0], "elts", call.args[:1]):
                    yield from self._of_definition(self._definitions.get(getattr(target, "id", "")))
        for definition in self._definitions.values():
            decorators = getattr(definition, "decorator_list", ())
            if any(isinstance(d, ast.Call) and called(d).endswith(".command") for d in decorators):
                yield from (
                    pair for pair in self._of_definition(definition) if pair[1] is not UNKNOWN
                )

    def _of_option(self, call: ast.Call, keywords: dict[str | None, ast.expr]) -> Declared:
        words = [word for word in map(self.value, call.args) if isinstance(word, str)]
        flags = [word.partition("/")[0].strip() for word in words if word.startswith("-")]
        if not flags:
            return
        action = ast.unparse(keywords["action"]).strip("'") if "action" in keywords else "store"
        if self.value(keywords.get("is_flag")) is True:
            action = "store_true"
        value = self.value(keywords.get("default"))
        if "default" not in keywords and action in ("store_true", "store_false"):
            value = action == "store_false"
        is_plain = action in ("store", "store_true", "store_false") or "BooleanOptional" in action
        if not is_plain or keywords.keys() & {None, "envvar", "env_var"}:
            value = UNKNOWN
        elif isinstance(value, str) and getattr(keywords.get("type"), "id", "") in ("int", "float"):
            value = _number(value)
        longest = max(flags, key=len)
        dest = self.value(keywords["dest"]) if "dest" in keywords else longest
        yield str(dest), value
        # As a parameter, a switch that is named apart from its destination says whether to use it.
        of_flag = UNKNOWN if action in ("store_true", "store_false") else value
        yield from ((flag, of_flag) for flag in flags if plain_name(flag) != plain_name(str(dest)))

    def _of_definition(self, definition: ast.AST | None) -> Declared:
        if isinstance(definition, ast.FunctionDef):
            given = definition.args
            positional = zip(reversed(given.args), reversed(given.defaults), strict=False)
            pairs = [*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
            yield from ((argument.arg, self._of_field(default)) for argument, default in pairs)
        elif isinstance(definition, ast.ClassDef):
            for node in definition.body:
                if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    yield node.target.id, self._of_field(node.value)

    def _of_field(self, node: ast.expr | None) -> Any:
        """It may be wrapped, as in `field(default=3)` or `typer.Option(3)`."""
        if isinstance(node, ast.Call) and called(node).lower().endswith(("field", "option")):
            keywords = {keyword.arg: keyword.value for keyword in node.keywords}
            node = None if "envvar" in keywords else keywords.get("default", *node.args[:1])
        return self.value(node)


def _by_dotted_name(settings: Any, prefix: str = "") -> Declared:
    for name, value in settings.items() if isinstance(settings, dict) else ():
        yield f"{prefix}{name}", value
        yield from _by_dotted_name(value, f"{prefix}{name}.")


def _number(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return UNKNOWN
