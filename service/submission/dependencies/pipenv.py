"""Pipenv's projects: the packages that `pipenv install` would install."""

import json
import re

from depthsweep.service.submission.dependencies.listing import (
    Listing,
    Read,
    folder_of,
    join,
    normalize_name,
    parsing,
    read_toml,
)
from depthsweep.service.submission.dependencies.translation import Translation
from depthsweep.sweeps.spec.environment import Environment

_NOT_GROUPS = {"source", "requires", "scripts", "pipenv", "pipfile", "packages"}
_MARKERS = re.compile(r"os_name|(sys|platform|python|implementation)_\w+")


def of_pipenv(file: str, environment: Environment, read: Read) -> Listing:
    lock = join(folder_of(file), "Pipfile.lock")
    listing = Listing(tool="pip", file=file, folder=folder_of(file), paths=[file, lock])
    document, translation = read_toml(file, read), Translation(listing)
    with parsing(file):
        tables = {k.removesuffix("-packages"): k for k in document if k not in _NOT_GROUPS}
        chosen = [tables[group] for group in listing.select(environment, (), tables, ())[1]]
    with parsing(lock):
        whole = json.loads(read(lock) or b"{}")
        parts = [*("develop" if table == "dev-packages" else table for table in chosen), "default"]
        locked = {normalize_name(k): v for part in parts for k, v in whole.get(part, {}).items()}
        translation.constraints += [k + v["version"] for k, v in locked.items() if "version" in v]
    with parsing(file):
        asked = document.get("requires", {})
        listing.python = str(asked.get("python_full_version") or asked.get("python_version") or "")
        # Pipenv looks only in the first source, unless a package names another.
        sources = [
            {**source, "url": _braced(source["url"])} for source in document.get("source", [])
        ]
        translation.options += [f"--index-url {source['url']}" for source in sources[:1]]
        translation.indexes = {source["name"]: source["url"] for source in sources[1:]}
        for table in ("packages", *chosen):
            for name, given in document.get(table, {}).items():
                entry = {"version": given} if isinstance(given, str) else given
                version = entry.get("version", "*").replace(" ", "")
                markers = [f"{key} {entry[key]}" for key in entry if _MARKERS.fullmatch(key)]
                translation.add(
                    name,
                    entry,
                    version="" if version == "*" else re.sub(r"^(?=\d)", "==", version),
                    markers=[entry.get("markers"), *markers],
                    revision=locked.get(normalize_name(name), entry).get("ref"),
                    index=entry.get("index"),
                    editable=bool(entry.get("editable")),
                )
        return translation.finish(read)


def _braced(address: str) -> str:
    return re.sub(r"\$(\w+)", r"${\1}", address)
