"""How a trial's script is started on this node: its command, its folder and its variables."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.inbox import Inbox
from depthsweep.trainers.script.job_site import Script, Site
from depthsweep.trainers.script.masking import Mask
from depthsweep.trainers.script.process import Process

PYTHONS = ("python", "python3")
CHECKPOINT, MODEL = "checkpoint", "model"
_STARTUP = Path(__file__).with_name("adapters") / "startup"
_RANK_LAUNCHER = Path(__file__).with_name("rank_launcher.py")
_DEFAULTS = {
    "HYDRA_FULL_ERROR": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_IMPORTS_HYDRA = re.compile(rb"^\s*(?:import|from) hydra\b", re.MULTILINE)


class Invocation:
    """Made once the site is prepared."""

    def __init__(self, site: Site) -> None:
        self.site, self.script = site, site.script
        script, workplace, self._code = site.script, site.workplace, site.code
        paths = {word: str(self._code / name) for word, name in workplace.files.items()}
        command = [paths.get(word, word) for word in script.command]
        if not (workplace.folder or workplace.contained):  # The server's PATH chooses nothing.
            first, *rest = command[command[0] == "${env}" :]
            command = ["${interpreter}" if first in PYTHONS else first, *rest]
        starts = next((k for k, w in enumerate(command) if w != "${env}" and "=" not in w), 0)
        if site.interpreter and command[starts] in PYTHONS:  # Its folder may lack that name.
            command[starts] = "${interpreter}"
        program = script.program or ""
        self._program = paths.get(program, program)
        self.working_folder = site.files.folder.working
        inherited = site.variables()
        names = macros.variables(command)
        if unset := [name for name in names if name not in inherited]:
            raise Failed(f"the command needs the variable {unset[0]}, which this node does not set")
        self._variables = {f"envvar:{name}": inherited[name] for name in names}
        asked_for = {name: inherited[name] for name in names if name not in script.recipe.variables}
        self._mask = Mask({**asked_for, **script.recipe.secrets})
        environment = inherited | _granted(script) | {"PWD": str(self.working_folder)}
        if any(Path(folder).name == ".venv" for folder in workplace.layout.tool_folders):
            # Or `uv run` would install the run's copy of the project into the user's environment.
            environment.setdefault("UV_NO_SYNC", "1")
        with_adapters = filter(None, [str(_STARTUP), environment.get("PYTHONPATH")])
        self._environment = _DEFAULTS | environment | {"PYTHONPATH": os.pathsep.join(with_adapters)}
        if command[0] == "${env}":
            command = [
                re.sub("^PYTHONPATH=", lambda found: f"{found[0]}{_STARTUP}{os.pathsep}", word)
                for word in command
            ]
        self._command = command
        source = site.original / workplace.files.get(program, os.devnull)
        self._hydra = source.suffix == ".py" and bool(_IMPORTS_HYDRA.search(source.read_bytes()))

    def _words(self, seed: int, folder: Path, variables: Mapping[str, str]) -> list[str]:
        texts = {
            "interpreter": str(self.site.python),
            "program": self._program,
            "args_json_file": str(folder / "params.json"),
            "seed": str(seed),
            "checkpoint_dir": str(folder / CHECKPOINT),
        }
        return macros.expand(self._command, self.script.params, {**texts, **variables}, self._hydra)

    def shown(self, seed: int, folder: Path) -> str:
        """Without the values of variables, which may be secrets."""
        return shlex.join(self._words(seed, folder, {}))

    def start(
        self,
        seed: int,
        folder: Path,
        hear_lines: Callable[[list[str]], None],
        hear_message: Callable[[dict[str, Any]], None],
        ranks: Sequence[Mapping[str, str]] = (),
    ) -> Process:
        """With `ranks`, the script is started once for each, with those further variables."""
        for name in (CHECKPOINT, MODEL):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "params.json").write_text(json.dumps(self.script.params))
        self.site.hand_over(folder)
        run_name = f"trial {self.script.trial} (seed {seed})"
        own = self.site.files.adapter_variables(self.site.workplace, run_name) | {
            "DEPTHSWEEP_SEED": str(seed),
            "DEPTHSWEEP_CHECKPOINT_DIR": str(folder / CHECKPOINT),
            "DEPTHSWEEP_MODEL_DIR": str(folder / MODEL),
        }
        launcher = [str(self.site.python), "-I", "-S", str(_RANK_LAUNCHER), json.dumps(ranks)]
        return Process(
            (launcher if ranks else []) + self._words(seed, folder, self._variables),
            self.working_folder,
            self._environment | own,
            lambda lines: hear_lines([self._mask.text(line) for line in lines]),
            Inbox(self.site.folder, lambda message: hear_message(self._mask.message(message))),
            self.site.confine(),
        )

    def may_get_parameters_unseen(self) -> bool:
        """A launcher may take the arguments, and code may read the variable."""
        first = next((word for word in self._command if word != "${env}" and "=" not in word), "")
        if first != "${interpreter}" and not Path(first).name.startswith("python"):
            return True
        files = (path for path in self.site.original.rglob("*.py") if not path.is_symlink())
        return any(b"DEPTHSWEEP_PARAMS" in path.read_bytes() for path in files)


def _granted(script: Script) -> dict[str, str]:
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(threads, str(script.threads)) | {
        "DEPTHSWEEP_PARAMS": json.dumps(script.params),
        "DEPTHSWEEP_GPUS": f"{script.gpus:g}",
        **dict(
            zip(("DEPTHSWEEP_FOLD", "DEPTHSWEEP_FOLDS"), map(str, script.fold or ()), strict=False)
        ),
        "PYTHONUNBUFFERED": "1",
        **({} if script.gpus else {"CUDA_VISIBLE_DEVICES": ""}),
    }
