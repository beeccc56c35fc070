"""Works out what each column of a table of runs is: a parameter, a metric, the seed, or neither."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise

from depthsweep.service.submission.runs import cells, column_names
from depthsweep.sweeps.spec.diagnostics import normalize_name, suggest
from depthsweep.sweeps.spec.run_table import PREFIX, RunTable, columns_named
from depthsweep.trainers.metric_words import normalize_metric_name

_MOST_UNIQUE_CHOICES = 8
"""Up to so many runs may each have another optimizer, say. With more, such text is a label."""
_NEARLY_ALL = 0.9


class Role(StrEnum):
    PARAMETER = "parameter"
    METRIC = "metric"
    SEED = "seed"
    STATE = "state"
    BOOKKEEPING = "bookkeeping"


@dataclass(eq=False)
class Column:
    title: str
    name: str
    """Without the prefix that its tool gave it."""
    cells: list[str]
    declared: Role | None = None
    """What that tool says it is."""
    role: Role | None = None

    @cached_property
    def values(self) -> set[str]:
        return {cell for cell in set(self.cells) if not cells.is_blank(cell)}

    @cached_property
    def is_numeric(self) -> bool:
        """Mostly, since a run that crashed may have a word in place of its result."""
        sample = [cell for cell in self.cells[:1000] if cell in self.values] or list(self.values)
        return 2 * sum(map(cells.looks_like_a_number, sample)) > len(sample)

    @cached_property
    def is_unique(self) -> bool:
        """Whether nearly every run has a value of its own."""
        filled = sum(cell in self.values for cell in self.cells)
        return len(self.values) >= max(2, 0.9 * filled, len(self.cells) / 2)

    @cached_property
    def varies(self) -> bool:
        return cells.differ(self.cells)


@dataclass(frozen=True, kw_only=True)
class Corrections:
    """Titles or names of columns, with `*` for any text."""

    parameters: Sequence[str] = ()
    seeds: Sequence[str] = ()
    ignored: Sequence[str] = ()


def columns_of(table: RunTable) -> list[Column]:
    """Those that are not empty, with the roles that their tool declares."""
    titles = table.titles
    columns = [
        Column(title, _name(title, titles), table.column(place), _declared(title))
        for place, title in enumerate(titles)
    ]
    pairs = list(pairwise(titles))
    if is_our_export(titles):
        seed = len(pairs) - 1 - pairs[::-1].index(("seed", "seconds"))
        for column in columns[2:seed]:
            column.declared = Role.PARAMETER
        for column in columns[seed + 2 :]:
            column.declared = Role.METRIC
    # scikit-learn's `cv_results_` has each parameter twice: in `params`, and as `param_C`.
    spread = {f"param_{c.name}" for c in columns if c.title.startswith("params.")}
    return [column for column in columns if column.values and column.title not in spread]


def is_our_export(titles: list[str]) -> bool:
    """Whether these are the titles of a sweep's `replicates.csv`."""
    return titles[:2] == ["trial", "state"] and ("seed", "seconds") in pairwise(titles)


def _name(title: str, titles: Sequence[str]) -> str:
    name = PREFIX.sub("", title)
    if any(other.startswith("params_") for other in titles):
        name = re.sub(r"^values?_(?!\d+$)", "", name)
    return " ".join(name.split())[:200]


def _declared(title: str) -> Role | None:
    if title.startswith(("params_", "params.", "config.", "config/")):
        return Role.PARAMETER
    return Role.METRIC if title.startswith(("metrics.", "summary.", "summary/")) else None


def find_metric(columns: Sequence[Column], name: str) -> Column:
    """`val_loss` finds `val/loss`, and a metric comes before a parameter of the same name."""
    for among in ([c for c in columns if c.declared is not Role.PARAMETER], columns):
        titles = [column.title for column in among]
        is_optunas = any(column.title.startswith("params_") for column in columns)
        alike = [c for c in among if normalize_metric_name(c.name) == normalize_metric_name(name)]
        if exact := [c for c in among if name in (c.title, c.name)]:
            if len(exact) > 1 and any(one.cells != exact[0].cells for one in exact):
                titled = [column for column in exact if column.title == name]
                if len(titled) != 1:
                    named = " and ".join(column.title for column in exact)
                    raise ValueError(f"has several columns that may be {name}: {named}")
                return titled[0]
            return exact[0]
        if len(alike) == 1:
            return alike[0]
        if found := columns_named(titles, [name], [name] if is_optunas else []):
            column = among[found[name]]
            if column.title == "value":
                column.name = name
            return column
    names = [column.name for column in columns if column.is_numeric]
    raise ValueError(f"has no values of {name}; {suggest(name, names)[:400]}")


def decide(columns: Sequence[Column], results: Sequence[Column], corrections: Corrections) -> None:
    """Give each column its role. `results` are those that the user named as metrics."""
    for role, patterns in [
        (Role.BOOKKEEPING, corrections.ignored),
        (Role.PARAMETER, corrections.parameters),
        (Role.SEED, corrections.seeds),
    ]:
        for pattern in patterns:
            for column in _matching(columns, pattern):
                column.role = role
    for column in results:
        column.role = Role.METRIC
    has_declared = any(column.declared is Role.PARAMETER for column in columns)
    undecided = [column for column in columns if column.role is None]
    for column in undecided:
        column.role = _by_itself(column, has_declared, may_be_seed=not corrections.seeds)
    _decide_by_the_others(columns)
    seeds = _shared_seeds(columns)
    for column in _differing_by_run(_varied(columns), seeds):
        if column in undecided:
            column.role = Role.METRIC if column.is_numeric else Role.BOOKKEEPING
    for column in undecided:
        if _tells_configurations_apart(column, _varied(columns), seeds):
            column.role = Role.PARAMETER
    if not _varied(columns):  # In a table of `name,seed,loss`, the name is all there is to compare.
        for column in undecided:
            if column_names.is_label(column.name) and column.varies and not column.is_unique:
                column.role = Role.PARAMETER
                break


def _matching(columns: Sequence[Column], pattern: str) -> list[Column]:
    found = [column for column in columns if column.title == pattern] or [
        column
        for column in columns
        for name in (column.title, column.name)
        if normalize_name(name) == normalize_name(pattern) or fnmatchcase(name, pattern)
    ]
    if not found:
        known = [column.name for column in columns]
        raise ValueError(f"has no column {pattern} with values; {suggest(pattern, known)[:400]}")
    return found


def _by_itself(column: Column, has_declared: bool, *, may_be_seed: bool) -> Role | None:
    """None for numbers whose name says nothing."""
    name, declared = column.name, column.declared
    is_seed = column_names.is_seed(name) and not column.values & {"true", "True", "TRUE"}
    if is_seed and declared is not Role.METRIC:
        return Role.SEED if may_be_seed else Role.PARAMETER
    is_state = declared is None and normalize_name(name) in ("state", "status")
    if is_state and any(map(cells.is_an_ending, column.values)):
        return Role.STATE
    if declared is Role.PARAMETER:
        return Role.BOOKKEEPING if _only_names_runs(column) else Role.PARAMETER
    if column_names.is_bookkeeping(name) or column.title.startswith("tags."):
        return Role.BOOKKEEPING
    if declared or has_declared:
        return Role.METRIC if column.is_numeric else Role.BOOKKEEPING
    if _only_names_runs(column):
        return Role.BOOKKEEPING
    if not column.is_numeric:
        return Role.PARAMETER
    are_few_whole = len(column.values) <= 4 and all(map(str.isdecimal, column.values))
    if column_names.is_result(name, are_few_whole):
        return Role.METRIC
    return Role.PARAMETER if column_names.is_setting(name) else None


def _only_names_runs(column: Column) -> bool:
    """A setting such as `output_dir` would make every run a configuration of its own."""
    if column_names.is_incidental(column.name):
        return True
    if column.is_numeric or not column.is_unique:
        return False
    is_structured = any(value.startswith(("[", "(")) for value in column.values)
    is_long = len(column.values) > _MOST_UNIQUE_CHOICES and not is_structured
    return is_long or column_names.may_name_runs(column.name)


def _varied(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.role is Role.PARAMETER and column.varies]


def _shared_seeds(columns: Sequence[Column]) -> list[Column]:
    return [c for c in columns if c.role is Role.SEED and c.varies and not c.is_unique]


def _count(among: Sequence[Column]) -> int:
    """How many combinations of their values occur."""
    return len(set(zip(*(one.cells for one in among), strict=True))) or 1


def _decide_by_the_others(columns: Sequence[Column]) -> None:
    """Numbers are a parameter if they tell runs with one seed apart, and else like their neighbour.

    People and tools alike write the parameters side by side, and the results side by side.
    """
    seeds = _shared_seeds(columns)
    neighbour = Role.PARAMETER
    undecided = [column for column in columns if column.role is None]
    for column in columns:
        if column.role is None:
            has_few_values = 1 < len(column.values) <= len(column.cells) / 2
            column.role = Role.PARAMETER if has_few_values else neighbour
        if column.role in (Role.PARAMETER, Role.METRIC):
            neighbour = column.role
    for column in reversed(undecided) if seeds else ():
        if column.role is Role.PARAMETER and _adds_nothing(column, columns, seeds):
            column.role = Role.METRIC
    for column in undecided if not _varied(columns) else ():
        if not seeds or not column.is_unique:
            column.role = Role.PARAMETER


def _adds_nothing(column: Column, columns: Sequence[Column], seeds: Sequence[Column]) -> bool:
    """Whether the runs are replicates without it, and it only differs from seed to seed."""
    others = [other for other in _varied(columns) if other is not column]
    tells_runs_apart = _count([*others, *seeds, column]) > 1.2 * _count([*others, *seeds])
    are_replicated = _count([*others, *seeds]) >= 1.5 * _count(others)
    return are_replicated and not tells_runs_apart and _count([*others, column]) > _count(others)


def _differing_by_run(parameters: Sequence[Column], seeds: Sequence[Column]) -> list[Column]:
    """Those, such as `best_iteration`, without which each configuration ran once on each seed.

    A search's points form no such table by chance, so this takes none of its parameters.
    """
    if not (seeds and parameters[1:]):
        return []
    runs, seed_count = len(seeds[0].cells), _count(seeds)
    rest, loose = sorted(parameters, key=lambda column: _imbalance(column, seeds)), list[Column]()
    while rest and (cells_filled := _count([*rest, *seeds])) >= _NEARLY_ALL * runs:
        configurations = _count(rest)
        if configurations >= 3 and cells_filled >= _NEARLY_ALL * configurations * seed_count:
            # A setting that was changed for a few runs, or from one seed to the next, still is one.
            return [
                column
                for column in loose
                if len(column.values) > max(2, seed_count)
                and _count([*rest, column]) >= 1.5 * configurations
            ]
        loose.append(rest.pop())
    return []


def _imbalance(column: Column, seeds: Sequence[Column]) -> int:
    """0 if each of its values is as common with one seed as with any other."""
    counts, seed_count = defaultdict(list), _count(seeds)
    pairs = Counter(zip(column.cells, *(seed.cells for seed in seeds), strict=True))
    for (value, *_), count in pairs.items():
        counts[value].append(count)
    return sum(max(own) * seed_count - sum(own) for own in counts.values())


def _tells_configurations_apart(
    column: Column, parameters: Sequence[Column], seeds: Sequence[Column]
) -> bool:
    """Whatever its name, as for a `group` of `base` and `ours`, or a `target_kl` of two values.

    Without it, runs that differ on purpose would be averaged as repeats of each other.
    """
    if column.role is Role.METRIC:
        may_be_one = seeds and not column.declared and not column_names.is_progress(column.name)
    else:
        is_label = column.role is Role.BOOKKEEPING and column_names.is_label(column.name)
        may_be_one = is_label and not all(map(column_names.numbers_a_repeat, column.values))
    if not may_be_one or not 1 < len(column.values) <= len(column.cells) / 2:
        return False
    with_it = _count([*parameters, *seeds, column])
    is_replicated = not seeds or with_it >= 1.5 * _count([*parameters, column])
    if column.role is Role.METRIC:  # A coarse result repeats too, but not in such a whole table.
        is_whole = with_it >= _NEARLY_ALL * _count([*parameters, *seeds]) * len(column.values)
        return is_whole and is_replicated
    return with_it > 1.2 * _count([*parameters, *seeds]) and is_replicated
