"""Poetry's projects: the packages that `poetry install --no-root` would install."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from depthsweep.service.submission.dependencies.listing import (
    Listing,
    Read,
    join,
    normalize_name,
    parsing,
    read_toml,
)
from depthsweep.service.submission.dependencies.translation import Translation
from depthsweep.sweeps.spec.environment import Environment

Table = Mapping[str, Any]
_CLAUSE = re.compile(r"(\^|~=|~|===?|!=|[<>]=?|=)?\s*v?(\d[\w.*+!-]*)")
_NAME = re.compile(r"\s*([\w.-]+)")


def of_poetry(listing: Listing, document: Table, environment: Environment, read: Read) -> Listing:
    poetry, project = document.get("tool", {}).get("poetry", {}), document.get("project", {})
    lock = join(listing.folder, "poetry.lock")
    listing.paths.append(lock)
    translation = Translation(listing)
    with parsing(lock):
        locked: dict[str, list[Table]] = {}
        for package in read_toml(lock, read).get("package", []):
            locked.setdefault(normalize_name(package["name"]), []).append(package)
        translation.constraints += [line for k, v in locked.items() for line in _pins(k, v)]
    _add_sources(translation, poetry.get("source", []))
    main = {normalize_name(name): entry for name, entry in poetry.get("dependencies", {}).items()}
    pythons = (project.get("requires-python"), version_range(main.pop("python", "*")))
    listing.python = ",".join(filter(None, pythons)) or None

    groups, standard_groups = _groups(poetry), document.get("dependency-groups", {})
    names = list(dict.fromkeys([*groups, *standard_groups]))
    defaults = [name for name in names if not groups.get(name, {}).get("optional")]
    standard_extras = project.get("optional-dependencies", {})
    extras = {**poetry.get("extras", {}), **standard_extras}
    chosen_extras, chosen_groups = listing.select(environment, extras, names, defaults)

    lines = [*project.get("dependencies", [])]
    lines += [line for extra in chosen_extras for line in standard_extras.get(extra, [])]
    for line in lines:  # Poetry's own table then only adds to these, as by a source.
        _add_standard(translation, line, main, locked)
    if not project.get("dependencies"):
        wanted = {_name_in(line) for extra in chosen_extras for line in extras[extra]}
        for name, entry in _entries(main):
            if not entry.get("optional") or name in wanted:
                _add(translation, name, entry, locked)
    for group in chosen_groups:  # The list grows by the groups that these include.
        included = [*groups.get(group, {}).get("include-groups", [])]
        own = {
            normalize_name(k): v for k, v in groups.get(group, {}).get("dependencies", {}).items()
        }
        for line in standard_groups.get(group, []):
            if isinstance(line, dict):
                included.append(line["include-group"])
            else:
                _add_standard(translation, line, own, locked)
        for name, entry in _entries({} if group in standard_groups else own):
            _add(translation, name, entry, locked)
        chosen_groups += [name for name in included if name not in chosen_groups]
    return translation.finish(read)


def local_paths(poetry: Table) -> Iterator[str]:
    """Those of a library's own dependencies."""
    entries = (entry for _, entry in _entries(poetry.get("dependencies", {})))
    return (entry["path"] for entry in entries if "path" in entry)


def _groups(poetry: Table) -> dict[str, Table]:
    groups = dict(poetry.get("group", {}))
    if older := poetry.get("dev-dependencies"):
        groups["dev"] = {"dependencies": older | groups.get("dev", {}).get("dependencies", {})}
    return groups


def _entries(dependencies: Table) -> Iterator[tuple[str, Table]]:
    for name, given in dependencies.items():
        for entry in given if isinstance(given, list) else [given]:
            yield name, {"version": entry} if isinstance(entry, str) else entry


def _name_in(requirement: str) -> str:
    found = _NAME.match(requirement)
    return normalize_name(found[1]) if found else ""


def _add_standard(
    translation: Translation, line: str, table: Table, locked: Mapping[str, list[Table]]
) -> None:
    name, marker = _name_in(line), line.partition(";")[2].strip()
    more = [entry for _, entry in _entries({name: table.get(name, [])})]
    if commit := _locked_commit(locked.get(name, [])):
        line = re.sub(r"(git\+\w+://[^/\s]*/[^@#;\s]*)(@[^#;\s]*)?", rf"\1@{commit}", line)
    if not any("path" in entry or "git" in entry or "url" in entry for entry in more):
        translation.add_line(line)
    elif extras := re.match(r"[^\[;@]*\[(.*?)\]", line):
        more = [{"extras": extras[1].split(","), **entry} for entry in more]
    for entry in more:
        if entry.keys() & {"path", "git", "url", "source", "version"}:
            _add(translation, name, entry, locked, marker)


def _add(
    translation: Translation,
    name: str,
    entry: Table,
    locked: Mapping[str, list[Table]],
    marker: str | None = None,
) -> None:
    platform = f"sys_platform == '{entry['platform']}'" if "platform" in entry else None
    named = entry.get("rev") or entry.get("tag") or entry.get("branch")
    translation.add(
        name,
        entry,
        version=version_range(entry.get("version", "*")),
        markers=[marker, entry.get("markers"), platform, _python_marker(entry.get("python", "*"))],
        revision=_locked_commit(locked.get(normalize_name(name), [])) or named,
        index=entry.get("source"),
        editable=bool(entry.get("develop")),
    )


def _locked_commit(packages: list[Table]) -> str | None:
    commit = packages[0].get("source", {}).get("resolved_reference") if len(packages) == 1 else None
    return commit if commit and commit.isalnum() else None


def _add_sources(translation: Translation, sources: list[Table]) -> None:
    sources = [source for source in sources if "url" in source]  # The public index has none.
    translation.indexes = {source["name"]: source["url"] for source in sources}
    searched = [source for source in sources if source.get("priority") != "explicit"]
    translation.options += [f"--extra-index-url {source['url']}" for source in searched]
    if searched:
        # uv would look no further than the first index that knows a package's name.
        are_fallbacks = all(
            source.get("secondary") or source.get("priority") in ("supplemental", "secondary")
            for source in searched
        )
        strategy = "unsafe-best-match" if are_fallbacks else "unsafe-first-match"
        translation.listing.arguments.append(f"--index-strategy={strategy}")


def _pins(name: str, packages: list[Table]) -> list[str]:
    """A lock may hold several versions of a package, for several Pythons or platforms."""
    if any(package.get("source", {}).get("type", "legacy") != "legacy" for package in packages):
        return []  # A path, a commit or an address decides the version.
    if len(packages) == 1:
        return [f"{name}=={packages[0]['version']}"]
    markers = [package.get("markers") for package in packages]
    if all(isinstance(marker, str) and "extra" not in marker for marker in markers):
        return [f"{name}=={package['version']} ; {package['markers']}" for package in packages]
    versions = (package["version"].partition("+")[0] for package in packages)
    return [name + version_range("||".join(versions))]


def version_range(constraint: str) -> str:
    """Turn Poetry's constraint into pip's. That has no `||`, so alternatives become their span."""
    alternatives = sorted(map(_clauses, re.split(r"\|+", constraint)), key=_lowest)
    if len(alternatives) == 1:
        return ",".join(map("".join, alternatives[0]))
    lower = [
        (">=", v.removesuffix(".*")) for sign, v in alternatives[0] if sign in (">", ">=", "==")
    ]
    upper = [clause for clause in map(_as_upper_bound, alternatives[-1]) if clause]
    return ",".join(map("".join, [*lower, *upper]))


def _as_upper_bound(clause: tuple[str, str]) -> tuple[str, str] | None:
    sign, version = clause
    if sign == "==":
        last = len(_numbers(version)) - 1
        return ("<", _raised(version, last)) if version.endswith("*") else ("<=", version)
    return clause if sign in ("<", "<=") else None


def _python_marker(constraint: str) -> str | None:
    def condition(sign: str, version: str) -> str:
        variable = "python_full_version" if len(_numbers(version)) > 2 else "python_version"
        return f"{variable} {sign} '{version}'"

    alternatives = [_clauses(part) for part in re.split(r"\|+", constraint)]
    each = (" and ".join(condition(*clause) for clause in clauses) for clauses in alternatives)
    return " or ".join(each) if all(alternatives) else None


def _clauses(constraint: str) -> list[tuple[str, str]]:
    if _CLAUSE.sub("", constraint).strip(" ,*"):
        raise ValueError(f"{constraint!r} is not a range of versions")
    found = []
    for sign, version in _CLAUSE.findall(constraint):
        if sign not in ("", "=", "==", "!="):
            version = re.sub(r"(\.\*)+$", "", version)
        numbers = _numbers(version)
        if sign == "^":
            place = next((k for k, number in enumerate(numbers) if number), len(numbers) - 1)
        elif sign in ("~", "~="):
            place = min(1, len(numbers) - 1) if sign == "~" else max(0, len(numbers) - 2)
        else:
            found.append((sign if sign not in ("", "=") else "==", version))
            continue
        found += [(">=", version.partition("+")[0]), ("<", _raised(version, place))]
    return found


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.split(r"\.?[^\d.]", version)[0].split(".")]


def _raised(version: str, place: int) -> str:
    numbers = _numbers(version)
    return ".".join(map(str, [*numbers[:place], numbers[place] + 1]))


def _lowest(clauses: list[tuple[str, str]]) -> list[int]:
    return next((_numbers(version) for sign, version in clauses if sign in (">", ">=", "==")), [])
