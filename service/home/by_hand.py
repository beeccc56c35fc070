"""One line for a shell that repeats a script's run in the project's folder."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from depthsweep.service.home.stored_code import StoredCode
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.spec.model import Spec

_MACRO = re.compile(r"\$\{(interpreter|seed|checkpoint_dir|model_dir|envvar:\w+)\}")
_FOLDERS = {"checkpoint_dir": "DEPTHSWEEP_CHECKPOINT_DIR", "model_dir": "DEPTHSWEEP_MODEL_DIR"}
_USE_GPUS = {
    "torch",
    "lightning",
    "pytorch_lightning",
    "transformers",
    "tensorflow",
    "keras",
    "jax",
}


def plain_command(
    spec: Spec,
    trial: Trial,
    replicate: Replicate,
    code: StoredCode,
    python: str,
    variables: Mapping[str, str],
) -> str | None:
    """None if the script cannot do without depthsweep. `variables` are the starter's."""
    words: Sequence[str] = trial.details.get("command") or ()
    environment, libraries = spec.environment, code.libraries()
    # By hand, wandb may be missing, or would log to the user's account.
    uses_wandb = trial.details.get("metric_source") == "wandb" or code.always_imports("wandb")
    if not words or (environment and environment.is_built) or uses_wandb:
        return None
    if words[0] == "/usr/bin/env" and not re.match(r"-|\w+=", words[1]):
        words = words[1:]
    ours = {
        "DEPTHSWEEP_SEED": str(replicate.seed),
        "DEPTHSWEEP_PARAMS": json.dumps(trial.params),
        "DEPTHSWEEP_GPUS": "1" if spec.resources.gpus == "auto" else f"{spec.resources.gpus:g}",
    }
    if spec.folds:
        ours |= {"DEPTHSWEEP_FOLD": str(replicate.index), "DEPTHSWEEP_FOLDS": str(spec.folds)}
    given = {**variables, **(environment.variables if environment else {})}
    given |= {name: ours[name] for name in code.names(ours)}
    if libraries - {"depthsweep"}:  # The order of a sum depends on the number of threads.
        given["OMP_NUM_THREADS"] = str(max(1, int(spec.resources.cpus)))
    if libraries & _USE_GPUS and not spec.resources.gpus:
        given["CUDA_VISIBLE_DEVICES"] = ""
    texts = {"interpreter": (environment and environment.python) or python}
    texts["seed"] = str(replicate.seed)
    parts = [f"{name}={shlex.quote(value)}" for name, value in given.items()]
    parts += [f'{name}="${at}"' for at, name in _FOLDERS.items() if code.names([name])]
    line = " ".join([*parts, *(_quoted(word, texts) for word in words)])
    made = "".join(f"{at}=$(mktemp -d); " for at in _FOLDERS if f'"${at}"' in line)
    return made + line if line.isprintable() else None


def _quoted(word: str, texts: Mapping[str, str]) -> str:
    """The macros that are not among the `texts` become the shell's variables."""
    filled = _MACRO.sub(lambda found: texts.get(found[1], found[0]), word)
    parts = _MACRO.split(filled)
    quoted = (
        f'"${part.removeprefix("envvar:")}"' if place % 2 else part and shlex.quote(part)
        for place, part in enumerate(parts)
    )
    return "".join(quoted) or "''"
