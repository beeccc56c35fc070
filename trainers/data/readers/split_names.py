"""Which split the name of a file, folder, array or column stands for."""

import functools
import re

_SPLIT_WORDS = {
    "train": "train|training|trn|tra|tr",
    "val": "val|valid|validation|dev",
    "test": "test|testing|tst|tes|te|publictest|privatetest",
}
_AFFIX = "(?:x|y|set|data|images?|labels?|digits)?"
_SPLIT_COLUMN = re.compile(
    r"((data(set)?|train(val)?test)?splits?|sets?|subset|partition|usage|phase)(name|id|type)?"
    r"|train(val|or)?test"
)
_MASK_OR_INDICES = re.compile(
    r"(?:is|in|for|idx|ind|index|indices|mask)?"
    r"(?:(?P<train>train|training|trn|tr)|(?P<val>val|valid|validation|dev)"
    r"|(?P<test>test|testing|tst|te|holdout|heldout)|(?P<eval>eval|evaluation))"
    r"(?:ing)?(?:set|split|image|img)?(?:idxs?|ix|inds?|index|indexes|indices|ids?|rows|mask|flag)?"
)


def words(name: str) -> list[str]:
    """`trainImages_2` is train and images."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


@functools.lru_cache(1024)
def split_named(name: str) -> str | None:
    """The one split that a file, folder or array is named after."""
    its_words = words(name.lower().replace("t10k", "test") if "t10k" in name.lower() else name)
    found = {
        split
        for split, pattern in _SPLIT_WORDS.items()
        if any(re.fullmatch(f"{_AFFIX}(?:{pattern}){_AFFIX}", word) for word in its_words)
    }
    if not found and name.endswith(".t"):  # LIBSVM's convention
        return "test"
    return found.pop() if len(found) == 1 else None


def split_of_mask(name: str) -> str | None:
    """The split that a mask or a list of indices is named for: `is_test`, `trainIdx`."""
    found = _MASK_OR_INDICES.fullmatch("".join(words(name)))
    return found.lastgroup if found else None


def is_split_column(name: str) -> bool:
    """Whether a column or array of this name says which split each image is in."""
    return bool(split_of_mask(name) or _SPLIT_COLUMN.fullmatch("".join(words(name))))


def split_in(cell: str) -> str | None:
    """The split that a cell names. What `eval` is depends on the other cells."""
    return split_named(cell) or split_of_mask(cell)
