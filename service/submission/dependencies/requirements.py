"""pip's requirements files, and conda's environment.yml, which may hold such a list."""

import re

from ruamel.yaml import YAML

from depthsweep.service.submission.dependencies.listing import (
    Listing,
    Read,
    UnusableList,
    folder_of,
    join,
    parsing,
)

_INCLUDED = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_LOCAL = re.compile(
    r"(?m)(?:^\s*(?:-[fei]|--find-links|--editable|--(?:extra-)?index-url)[ =]*|@\s*"
    r"|^\s*(?=\.|file:|[\w-]+/|\S+\.(?:whl|zip|tar\.gz)\b))[\"']?(?:file:)?([^\s\[;#\"']+)"
)
_LEADS_UP = re.compile(r"(\./)?\.\.(/|$)")


def of_requirements(file: str, folder: str, read: Read) -> Listing:
    listing = Listing(tool="pip", file=file, folder=folder, paths=[file])
    text = _text(read(file))
    listing.is_empty = not _without_comments(text).strip()
    add_named_paths(listing, text, folder_of(file), read)
    return listing


def of_conda(file: str, read: Read) -> Listing:
    listing = Listing(tool="conda", file=file, folder=folder_of(file), paths=[file])
    with parsing(file):
        document = YAML(typ="safe", pure=True).load((read(file) or b"").decode("utf-8-sig"))
        packages = document.get("dependencies") if isinstance(document, dict) else None
        if not (packages and isinstance(packages, list)):
            raise UnusableList(f"{file} has no list of `dependencies`")
        sections = [entry["pip"] or [] for entry in packages if isinstance(entry, dict)]
        if sections[1:]:
            raise UnusableList(f"{file} has several `pip` sections, and conda installs only one")
        add_named_paths(listing, "\n".join(sections[0] if sections else ()), listing.folder, read)
    return listing


def add_named_paths(listing: Listing, text: str, here: str, read: Read) -> None:
    """Add the paths and variables that requirements name, and those of the files they include."""
    seen, waiting = set[str](), [(text, here)]
    while waiting:
        text, here = waiting.pop()
        text = _without_comments(text)
        listing.variables.update(re.findall(r"\$\{(\w+)\}", text))
        for path in _LOCAL.findall(text):
            places = join(listing.folder, path), join(here, path)
            listing.paths += places
            if _LEADS_UP.match(path) and "$" not in path:
                listing.libraries.append(places)
        for path in _INCLUDED.findall(text):
            if (name := join(here, path)) not in seen:
                seen.add(name)
                listing.paths.append(name)
                waiting.append((_text(read(name)), folder_of(name)))
                if _LEADS_UP.match(path):
                    listing.libraries.append((name,))


def _text(content: bytes | None) -> str:
    # PowerShell's `pip freeze >` writes UTF-16, in which paths are ASCII between zeros.
    return (content or b"").decode(errors="ignore").replace("\0", "").lstrip("\ufeff")


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)
