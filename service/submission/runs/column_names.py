"""What the name of a column says about it."""

import re

from depthsweep.sweeps.spec.metric_names import implied_goal
from depthsweep.trainers.metric_words import SPLITS, words_of

_SEED = re.compile(
    r"(?!(use|fix|set|n|num) )(.* )?(seed|(random|rng) state)"
    r"( everything| value| id| idx| index| no| num| number)?|(random|manual)seed"
)
_FOLD = re.compile(r"(.* )?(?<!k )(?<!n )(?<!num )fold( id| idx| index)?")
_LABEL = re.compile(r"((run|exp|experiment|display) )?name|group|experiment|label|tags?|run")
_BOOKKEEPING = re.compile(
    r"|unnamed|index|idx|no|number|user|owner|author|notes?|comments?|remarks?|description|sweep|"
    r"source (type|name)|job type|project|entity|commit|git .*|url|runtime|duration|seconds|"
    r"seeds|confirms|reason|epochs done|error|system attrs .*|done|time this iter s"
)
_INCIDENTAL = re.compile(
    r"((run|trial|job|sweep|experiment|exp|slurm job|array task) )?(uu)?id|(.* )?"
    r"((output|out|log|logging|save|checkpoint|ckpt|results?|run|work|exp) (dir|path|folder)|"
    r"outdir|logdir|artifact uri|timestamp|date|datetime( .*)?|(start|end) time|run name|"
    r"(created|updated|started|ended|finished)( at)?|host|hostname|node|node ip|pid|port|"
    r"gpu( ids?)?|device id|(local )?rank id|local rank)|trial( number)?|rep|repeat|replicate|"
    r"repetition|(run|job) (number|num|no|idx|index)|resume( from)?( checkpoint| ckpt| path)?"
)
_NAMES_RUNS = re.compile(r"(.* )?(name|id|dir|path|folder|file|tag|time|url|uri|hash)")
_NAMES_A_CHOICE = re.compile(r"model|arch|net|backbone|data|dataset|env|task|opt|optimizer|loss")
_SETTING = re.compile(
    r"lr|learning|decay|wd|dropout|momentum|batch|bs|depth|width|layers?|hidden|units|heads|dim|"
    r"epochs|alpha|beta[12]?|betas|gamma|lambda|lam|tau|eps|epsilon|temperature|weight|coef|coeff|"
    r"coefficient|scale|factor|warmup|smoothing|patience|threshold|clip|estimators|interval|"
    r"freq|frequency|every|size|fraction"
)
_MEASURED = re.compile(
    r"(.* )?(score|time( s| sec| ms| total s)?|secs|minutes|hours|elapsed|memory|mem|[gm]?flops|"
    r"params|parameters|model size|speed|std|metric|result|objective)|value|values|"
    r"(best|current|stopped) .*|(weights?|param) norm"
)
_PROGRESS = re.compile(
    r"((last|final|current|stopped|global|train|train global|trainer global) )?"
    r"(epoch|step|iteration)|training iteration|(epochs|steps) (trained|completed|done)"
)
_SETS_LENGTH = {"epoch", "epochs", "step", "steps", "timesteps", "iter", "iters", "iterations"}
_SETS_LENGTH |= {"batch", "bs", "patience", "accumulation", "dataset", "samples"}
_NUMBERS_REPEATS = re.compile(r"(?i)(^|seed|run|rep|repeat|trial|fold|version)[\W_]?\d+$")


def _words(name: str) -> str:
    return " ".join(words_of(name))


def is_seed(name: str) -> bool:
    return bool(_SEED.fullmatch(_words(name))) or is_fold(name)


def is_fold(name: str) -> bool:
    return bool(_FOLD.fullmatch(_words(name)))


def is_label(name: str) -> bool:
    """Whether it is what people call a run, or a set of runs."""
    return bool(_LABEL.fullmatch(_words(name)))


def is_bookkeeping(name: str) -> bool:
    """Of a column that no tool declares to be a parameter. W&B's own start with an underscore."""
    is_known = words_of(name) and _BOOKKEEPING.fullmatch(_words(name))
    return bool(is_known) or is_label(name) or is_incidental(name) or name[:1] in ("_", "#", "")


def is_incidental(name: str) -> bool:
    """Whether it says where, when or under what name a run ran, even if it is a setting."""
    return bool(_INCIDENTAL.fullmatch(_words(name)))


def may_name_runs(name: str) -> bool:
    """`exp_name` may, but not `model_name`."""
    is_a_choice = any(map(_NAMES_A_CHOICE.fullmatch, words_of(name)))
    return bool(_NAMES_RUNS.fullmatch(_words(name))) and not is_a_choice


def is_setting(name: str) -> bool:
    return any(map(_SETTING.fullmatch, words_of(name)))


def is_progress(name: str) -> bool:
    """Whether it says how far a run got, as `epoch` does, and not how far it was to go."""
    return bool(_PROGRESS.fullmatch(_words(name)))


def sets_length(name: str) -> bool:
    """Whether runs with other values of this parameter may well end at another step."""
    return not _SETS_LENGTH.isdisjoint(words_of(name))


def numbers_a_repeat(label: str) -> bool:
    """`run-3` and `base_seed0` do, but not `resnet50`."""
    return bool(_NUMBERS_REPEATS.search(label))


def is_result(name: str, has_few_whole_values: bool) -> bool:
    """`val_loss` is, but not `loss_weight`, nor a `precision` of 16 or 32."""
    words = words_of(name)
    if re.match(rf"({SPLITS}|charts|losses)/", name) or _MEASURED.fullmatch(_words(name)):
        return True
    if is_progress(name):
        return True
    is_of_a_split = any(re.fullmatch(SPLITS, word) for word in words)
    ends_as_a_setting = bool(words) and is_setting(words[-1])
    return (
        bool(implied_goal(name))
        and not ends_as_a_setting
        and (is_of_a_split or not has_few_whole_values)
    )
