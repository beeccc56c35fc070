"""What a metric's name says about which way is better."""

import re

from depthsweep.trainers.metric_words import HIGHER_IS_BETTER, LOWER_IS_BETTER, stem
from depthsweep.trainers.metric_words import words_of as words_of

_TEST = re.compile(r"test(ing|set|data|acc\w*|err\w*|loss|score)?[12]?")
_MEANS_LOSS = re.compile(
    r"\b(cross ?entropy|bits per \w+|(edit|frechet|inception) distance|false (positive|negative)|"
    r"neg(ative)? (log ?likelihood|loglik|likelihood|elbo|rewards?|returns?)\b)"
)
_MEANS_ACCURACY = re.compile(
    r"\b(explained variance|exact match|inception score|f (score|measure|beta)|r squared|c index|"
    r"(samples|tokens|images|steps) per sec(ond)?|true (positive|negative)|pass (at|rate)|"
    # The scores of scikit-learn.
    r"neg(ative)? (log ?loss|brier|r?mse|mae|mape|((root )?mean|median|max)( \w+){0,2} "
    r"(error|deviance|loss)))\b"
)
_LOWER_IF_ALONE = re.compile(r"size|time|seconds|runtime|duration|memory|flops|params|l[12]")
_HIGHER_IF_ALONE = re.compile(r"top|em|pass")
_OF_ANOTHER_MEASURE = re.compile(
    r"drop|gap|std|stdev|var|variance|reduction|improvement|gain|savings?|diff|difference|delta|"
    r"change|decrease|increase|degradation|inv|inverse|minus|to|until|ratio|penalty|miss|"
    r"neg|negative"
)
"""`accuracy_drop` and `error_reduction` are not better the way that their first word is.

And `neg_recall` may be the recall negated, or that of the negative class.
"""


def names_test_data(name: str) -> bool:
    return any(_TEST.fullmatch(word) for word in words_of(name))


def implied_goal(name: str) -> str | None:
    """Return `minimize` or `maximize` if the name makes that plain, and otherwise None."""
    return _by_words(name, [(LOWER_IS_BETTER, HIGHER_IS_BETTER)])


def default_goal(name: str) -> str | None:
    """Return the direction of a metric that a spec names as its goal, or None if it is unclear.

    This knows more words than `implied_goal`: whoever optimises a size or a time wants less of it.
    """
    return _by_words(
        name, [(LOWER_IS_BETTER, HIGHER_IS_BETTER), (_LOWER_IF_ALONE, _HIGHER_IF_ALONE)]
    )


def _by_words(name: str, kinds: list[tuple[re.Pattern[str], re.Pattern[str]]]) -> str | None:
    text = " ".join(words_of(name)).replace("sharpe ratio", "sharpe")
    text = _MEANS_ACCURACY.sub("accuracy", _MEANS_LOSS.sub("loss", text))
    words = [stem(word) for word in text.split()]
    if any(map(_OF_ANOTHER_MEASURE.fullmatch, words)) or re.match(r"\s*1\s*-", name):
        return None
    for patterns in kinds:
        lower, higher = (any(map(pattern.fullmatch, words)) for pattern in patterns)
        # A dice_loss is a loss, but an error_detection_accuracy could be either.
        if lower and higher and not any(word.endswith("loss") for word in words):
            return None
        if lower or higher:
            return "minimize" if lower else "maximize"
    return None
