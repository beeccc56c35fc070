"""Tells by its name a folder that holds downloaded or prepared data."""

import re

_DATA = re.compile(r"(.*[._-])?(data|datasets?|downloads?|cache|corpus|corpora)([_-].*)?", re.I)


def is_data_folder(name: str) -> bool:
    return bool(_DATA.fullmatch(name))


def is_in_data_folder(path: str) -> bool:
    return any(map(is_data_folder, path.split("/")[:-1]))
