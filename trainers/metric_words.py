"""The words that metrics are named with."""

import re
from functools import lru_cache

LOWER_IS_BETTER = re.compile(
    r"\w*(loss|error)|losses|errors|err|n?r?mse|r?msle|(med)?mae|[sw]?mape|mase|rmspe|nll|nlpd|"
    r"ce|bce|xent|xe|kld?|ppl|perplexity|bpc|bpd|bpb|wer|cer|eer|ece|fid|kid|fvd|lpips|brier|"
    r"crps|deviance|divergence|regret|cost|latency|epe|mpjpe|(min)?[af]de|aic|bic|fpr|fnr|"
    r"misclassification|chamfer|hausdorff|wasserstein|levenshtein|mmd"
)
HIGHER_IS_BETTER = re.compile(
    r"b?acc|accu|\w*accuracy|accuracies|(roc|pr)?auc|auroc|aupr|auprc|auc(roc|pr)|m?ap|f1|fscore|"
    r"fbeta|fmeasure|precision|prec|recall|sensitivity|specificity|tpr|rewards?|rew|returns?|"
    r"r2|dice|m?iou|jaccard|(sacre)?bleu|rouge(l|lsum)?|meteor|cider|chrf|bertscore|psnr|"
    r"ssim|snr|(si)?sdr|pesq|stoi|(log)?likelihood|loglik|elbo|mcc|kappa|qwk|ndcg|mrr|hits?|"
    r"pearsonr?|spearmanr?|matthews|correlation|corr|silhouette|nmi|ari|success|win|winrate|"
    r"throughput|fps|sharpe|sortino|profit|fitness|survival|mota|hota"
)
SPLITS = "train|training|trn|val|vali|valid|validation|eval|evaluation|dev|holdout|test|testing"
_MIXED_CASE = re.compile(r"m?IoU|nDCG|mAP|chrF|R\^?2|R²")
_HELD_OUT = re.compile(r"val|vali|valid|validation|eval|evaluation|dev|holdout|cv|oob|test(ing)?")


def words_of(name: str) -> list[str]:
    """`valF1/top1` is val, f1 and top1."""
    name = _MIXED_CASE.sub(lambda found: f" {found[0].lower()} ", name)
    name = name.replace("r^2", "r2").replace("r²", "r2")
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+[12]?|[A-Z]+(?![a-z])[12]?", name)]


def stem(word: str) -> str:
    """`rouge` for `rouge2`, but `f1` for `f1`."""
    return word.rstrip("12") if len(word) > 2 else word


@lru_cache(maxsize=4096)
def is_held_out(name: str) -> bool:
    """Whether it is measured on data apart from the training, as `val_loss` is."""
    return any(_HELD_OUT.fullmatch(stem(word)) for word in words_of(name))


@lru_cache(maxsize=4096)
def normalize_metric_name(name: str) -> str:
    """Equal for `Val Loss` and `val_loss`."""
    return re.sub(r"[\s_/.-]+", "_", name.lower())
