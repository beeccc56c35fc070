"""Tells by their names a folder of downloaded or prepared data, and a log."""

import re

_DATA = re.compile(r"(.*[._-])?(data|datasets?|downloads?|cache|corpus|corpora)([_-].*)?", re.I)


_LOG = re.compile(r"tfevents|\.(log|out|err)$")


def is_log(name: str) -> bool:
    return bool(_LOG.search(name))


def is_data_folder(name: str) -> bool:
    return bool(_DATA.fullmatch(name))


def is_in_data_folder(path: str) -> bool:
    return any(map(is_data_folder, path.split("/")[:-1]))
