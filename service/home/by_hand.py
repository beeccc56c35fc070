"""One line for a shell that repeats a script's run in the project's folder."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from depthsweep.service.home.stored_code import StoredCode
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.script.details import COMMAND, COMMIT

_MACRO = re.compile(r"\$\{(interpreter|seed|checkpoint_dir|model_dir|envvar:\w+)\}")
_FOLDERS = {"checkpoint_dir": "DEPTHSWEEP_CHECKPOINT_DIR", "model_dir": "DEPTHSWEEP_MODEL_DIR"}
_USE_GPUS = {"torch", "lightning", "transformers", "tensorflow", "keras", "jax"}


def plain_command(
    spec: Spec,
    trial: Trial,
    replicate: Replicate,
    code: StoredCode,
    python: str,
    variables: Mapping[str, str],
) -> str | None:
    """None if the script cannot do without depthsweep. `variables` are the starter's."""
    words: Sequence[str] = trial.details.get(COMMAND) or ()
    environment = spec.environment
    # By hand, wandb may be missing, or would log to the user's account.
    uses_wandb = trial.details.get("metric_source") == "wandb" or code.always_imports("wandb")
    if COMMIT in trial.details:  # The project's folder has other code.
        return None
    if not words or (environment and environment.is_built) or uses_wandb:
        return None
    # What `auto` granted is not recorded, and a name that is put together could be any of ours.
    if code.names(["DEPTHSWEEP_", *(["DEPTHSWEEP_GPUS"] if spec.resources.gpus == "auto" else [])]):
        return None
    given = {**variables, **(environment.variables if environment else {})}
    texts = {f"envvar:{name}": value for name, value in given.items()}
    texts["interpreter"] = (environment and environment.python) or python
    texts["seed"] = str(replicate.seed)
    given |= _granted(spec, trial, replicate, code)
    settings = [f"{name}={shlex.quote(value)}" for name, value in given.items()]
    settings += [f'{name}="${macro}"' for macro, name in _FOLDERS.items() if code.names([name])]
    line = " ".join([*settings, *(_quoted(word, texts) for word in words)])
    made = "".join(f"{macro}=$(mktemp -d); " for macro in _FOLDERS if f'"${macro}"' in line)
    return made + line if line.isprintable() else None


def _granted(spec: Spec, trial: Trial, replicate: Replicate, code: StoredCode) -> dict[str, str]:
    """Those of a worker's variables that matter to this script."""
    offered = {
        "DEPTHSWEEP_SEED": str(replicate.seed),
        "DEPTHSWEEP_PARAMS": json.dumps(trial.params),
        "DEPTHSWEEP_GPUS": str(spec.resources.gpus).removesuffix(".0"),
    }
    if fold := spec.replication.fold(replicate.index):
        offered |= {"DEPTHSWEEP_FOLD": str(fold.number), "DEPTHSWEEP_FOLDS": str(fold.of)}
    granted, libraries = {name: offered[name] for name in code.names(offered)}, code.libraries()
    if libraries - {"depthsweep"}:  # The order of a sum depends on the number of threads.
        granted["OMP_NUM_THREADS"] = str(max(1, int(spec.resources.cpus)))
    if libraries & _USE_GPUS and not spec.resources.gpus:
        granted["CUDA_VISIBLE_DEVICES"] = ""
    return granted


def _quoted(word: str, texts: Mapping[str, str]) -> str:
    """The macros that are not among the `texts` become the shell's variables."""
    parts = _MACRO.split(_MACRO.sub(lambda found: texts.get(found[1], found[0]), word))
    quoted = (
        f'"${part.removeprefix("envvar:")}"' if at % 2 else part and shlex.quote(part)
        for at, part in enumerate(parts)
    )
    return "".join(quoted) or "''"
