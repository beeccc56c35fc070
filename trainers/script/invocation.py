"""How a trial's script is started on this node: its command, its folder and its variables."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed, Params
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.inbox import Inbox
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.workplace import CODE, Workplace

PYTHONS = ("python", "python3")
CHECKPOINT, MODEL = "checkpoint", "model"
_SHORTEST_SECRET = 8
_STARTUP = Path(__file__).with_name("adapters") / "startup"
_RANK_LAUNCHER = Path(__file__).with_name("rank_launcher.py")
_DEFAULTS = {
    "HYDRA_FULL_ERROR": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_IMPORTS_HYDRA = re.compile(rb"^\s*(?:import|from) hydra\b", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Script:
    """What is the same on every node."""

    program: str | None
    command: Sequence[str]
    params: Params
    threads: int
    gpus: float


class Invocation:
    """Made in the folder that the sweep's code was unpacked into, which is where Ray puts it."""

    def __init__(self, script: Script, scratch: Path | None) -> None:
        self.script, self._scratch = script, scratch
        self._code, workplace = Path.cwd() / CODE, Workplace.unpacked_at(Path.cwd())
        paths = {word: str(self._code / name) for word, name in workplace.files.items()}
        command = [paths.get(word, word) for word in script.command]
        if workplace.folder is None:  # Over HTTP, the server's PATH chooses nothing.
            first, *rest = command[command[0] == "${env}" :]
            command = ["${interpreter}" if first in PYTHONS else first, *rest]
        program = script.program or ""
        self._program = paths.get(program, program)
        self._folder = workplace.working_folder(self._code)
        inherited = workplace.inherited(os.environ)
        names = macros.variables(command)
        if unset := [name for name in names if name not in inherited]:
            raise Failed(f"the command needs the variable {unset[0]}, which this node does not set")
        self._variables = {f"envvar:{name}": inherited[name] for name in names}
        environment = inherited | _granted(script) | {"PWD": str(self._folder)}
        if workplace.folder and "-m" in takewhile(lambda word: word != "${program}", command):
            # Or `python -m` would import from the working folder, where the code may have changed.
            copied = str(workplace.copied_folder(self._code))
            search = filter(None, [copied, inherited.get("PYTHONPATH")])
            environment |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(search)}

        with_adapters = filter(None, [str(_STARTUP), environment.get("PYTHONPATH")])
        self._environment = _DEFAULTS | environment | {"PYTHONPATH": os.pathsep.join(with_adapters)}
        if command[0] == "${env}":
            command = [
                re.sub("^PYTHONPATH=", lambda found: f"{found[0]}{_STARTUP}{os.pathsep}", word)
                for word in command
            ]
        self._command = command
        source = Path(paths.get(program, os.devnull))
        self._hydra = source.suffix == ".py" and bool(_IMPORTS_HYDRA.search(source.read_bytes()))

    def _words(self, seed: int, folder: Path, variables: Mapping[str, str]) -> list[str]:
        texts = {
            "interpreter": sys.executable,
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
        own = {
            "DEPTHSWEEP_SEED": str(seed),
            "DEPTHSWEEP_CHECKPOINT_DIR": str(folder / CHECKPOINT),
            "DEPTHSWEEP_MODEL_DIR": str(folder / MODEL),
        }
        launcher = [sys.executable, "-I", "-S", str(_RANK_LAUNCHER), json.dumps(ranks)]

        def hear_masked(message: dict[str, Any]) -> None:
            masked = {"line": self._mask(message["line"])} if "line" in message else {}
            hear_message(message | masked)

        return Process(
            (launcher if ranks else []) + self._words(seed, folder, self._variables),
            self._folder,
            self._environment | own,
            lambda lines: hear_lines([self._mask(line) for line in lines]),
            Inbox(self._scratch, hear_masked),
        )

    def _mask(self, line: str) -> str:
        """Output is stored and shown, and argparse repeats the arguments that it does not know."""
        for macro, value in self._variables.items():
            if len(value) >= _SHORTEST_SECRET:
                line = line.replace(value, f"${{{macro}}}")
        return line

    def may_get_parameters_unseen(self) -> bool:
        """A launcher may take the arguments, and code may read the variable."""
        first = next((word for word in self._command if word != "${env}" and "=" not in word), "")
        if first != "${interpreter}" and not Path(first).name.startswith("python"):
            return True
        files = (path for path in self._code.rglob("*.py") if not path.is_symlink())
        return any(b"DEPTHSWEEP_PARAMS" in path.read_bytes() for path in files)


def _granted(script: Script) -> dict[str, str]:
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(threads, str(script.threads)) | {
        "DEPTHSWEEP_PARAMS": json.dumps(script.params),
        "DEPTHSWEEP_GPUS": f"{script.gpus:g}",
        "PYTHONUNBUFFERED": "1",
        **({} if script.gpus else {"CUDA_VISIBLE_DEVICES": ""}),
    }
