"""What a metric's name says about which way is better."""

import re

_LOWER = re.compile(
    r"\w*(loss|error)|losses|errors|err|r?mse|r?msle|mae|s?mape|nll|ce|bce|xent|crossentropy|kld?|"
    r"ppl|perplexity|bpc|bpd|wer|cer|eer|ece|fid|brier|deviance|divergence|distance|regret|cost|"
    r"latency"
)
_HIGHER = re.compile(
    r"acc|accuracy|auc|auroc|f1|precision|recall|reward|r2|dice|m?iou|bleu|rouge|psnr|ssim|"
    r"likelihood|elbo"
)
_TEST = re.compile(r"test(ing|set|data|acc\w*|err\w*|loss|score)?[12]?")


def words_of(name: str) -> list[str]:
    """`valF1/top1` is val, f1 and top1."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+[12]?|[A-Z]+(?![a-z])[12]?", name)]


def names_test_data(name: str) -> bool:
    return any(_TEST.fullmatch(word) for word in words_of(name))


def implied_goal(name: str) -> str | None:
    """`minimize` or `maximize`; None unless the name makes it plain."""
    text = re.sub(r"negative (log )?likelihood|cross entropy", "loss", " ".join(words_of(name)))
    words = [word.rstrip("12") if len(word) > 2 else word for word in text.split()]
    # Lower first: a dice_loss is a loss.
    for pattern, lower in (_LOWER, True), (_HIGHER, False):
        for index, word in enumerate(words):
            if pattern.fullmatch(word):
                negated = "neg" in words[:index]  # as in scikit-learn's neg_log_loss
                return "minimize" if lower != negated else "maximize"
    return None
