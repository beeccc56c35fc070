"""The trainer behind a spec's `program` and `command`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from depthsweep.trainers.interface import Context, Failed, Params, Trainer, Training
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.inbox import Inbox
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.training import CHECKPOINT, MODEL, ScriptTraining
from depthsweep.trainers.script.workplace import CODE, Workplace

PYTHONS = ("python", "python3")
_SHORTEST_SECRET = 8
_STARTUP = Path(__file__).with_name("adapters") / "startup"
_DEFAULTS = {
    "HYDRA_FULL_ERROR": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_IMPORTS_HYDRA = re.compile(rb"^\s*(?:import|from) hydra\b", re.MULTILINE)


class ScriptTrainer(Trainer):
    """Starts in the folder that the sweep's code was unpacked into, which is where Ray puts it."""

    name = "script"

    def __init__(self, program: str | None, command: Sequence[str] | None) -> None:
        self.program = program
        self.command = list(command or macros.DEFAULT)
        macros.check(self.command, program)

    def epochs(self, params: Params) -> None:
        """A script need not have, or honour, a parameter of that name."""

    def start(self, params: Params, context: Context) -> Training:
        code, workplace = Path.cwd() / CODE, Workplace.unpacked_at(Path.cwd())
        paths = {word: str(code / name) for word, name in workplace.files.items()}
        command = [paths.get(word, word) for word in self.command]
        if workplace.folder is None:  # Over HTTP, the server's PATH chooses nothing.
            first, *rest = command[command[0] == "${env}" :]
            command = ["${interpreter}" if first in PYTHONS else first, *rest]
        program = self.program or ""
        working_folder = workplace.working_folder(code)
        inherited = workplace.inherited(os.environ)
        names = macros.variables(command)
        if unset := [name for name in names if name not in inherited]:
            raise Failed(f"the command needs the variable {unset[0]}, which this node does not set")
        variables = {f"envvar:{name}": inherited[name] for name in names}
        environment = inherited | _granted(params, context) | {"PWD": str(working_folder)}
        if workplace.folder and "-m" in takewhile(lambda word: word != "${program}", command):
            # Or `python -m` would import from the working folder, where the code may have changed.
            search = filter(None, [str(workplace.copied_folder(code)), inherited.get("PYTHONPATH")])
            environment |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(search)}

        with_adapters = filter(None, [str(_STARTUP), environment.get("PYTHONPATH")])
        environment = _DEFAULTS | environment | {"PYTHONPATH": os.pathsep.join(with_adapters)}
        if command[0] == "${env}":
            command = [
                re.sub("^PYTHONPATH=", lambda found: f"{found[0]}{_STARTUP}{os.pathsep}", word)
                for word in command
            ]
        source = Path(paths.get(program, os.devnull))
        uses_hydra = source.suffix == ".py" and bool(_IMPORTS_HYDRA.search(source.read_bytes()))

        def launch(seed: int, folder: Path, listener: Listener) -> Process:
            (folder / "params.json").write_text(json.dumps(params))
            texts = {
                "interpreter": sys.executable,
                "program": paths.get(program, program),
                "args_json_file": str(folder / "params.json"),
                "seed": str(seed),
                "checkpoint_dir": str(folder / CHECKPOINT),
            }
            own = {
                "DEPTHSWEEP_SEED": str(seed),
                "DEPTHSWEEP_CHECKPOINT_DIR": str(folder / CHECKPOINT),
                "DEPTHSWEEP_MODEL_DIR": str(folder / MODEL),
            }
            listener.command = shlex.join(macros.expand(command, params, texts, uses_hydra))
            context.log(f"seed {seed}: {listener.command}")
            return Process(
                macros.expand(command, params, texts | variables, uses_hydra),
                working_folder,
                environment | own,
                lambda lines: listener.hear_lines(_mask(lines, variables)),
                Inbox(context.scratch, listener.hear_message),
            )

        def has_other_ways() -> bool:
            """A launcher may take the arguments, and code may read the variable."""
            first = next((word for word in command if word != "${env}" and "=" not in word), "")
            if first != "${interpreter}" and not Path(first).name.startswith("python"):
                return True
            files = (path for path in code.rglob("*.py") if not path.is_symlink())
            return any(b"DEPTHSWEEP_PARAMS" in path.read_bytes() for path in files)

        return ScriptTraining(launch, params, context, has_other_ways)


def _mask(lines: list[str], variables: dict[str, str]) -> list[str]:
    """Output is stored and shown, and argparse repeats the arguments that it does not know."""
    for macro, value in variables.items():
        if len(value) >= _SHORTEST_SECRET:
            lines = [line.replace(value, f"${{{macro}}}") for line in lines]
    return lines


def _granted(params: Params, context: Context) -> dict[str, str]:
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(threads, str(context.threads)) | {
        "DEPTHSWEEP_PARAMS": json.dumps(params),
        "DEPTHSWEEP_GPUS": f"{context.gpus:g}",
        "PYTHONUNBUFFERED": "1",
        **({} if context.gpus else {"CUDA_VISIBLE_DEVICES": ""}),
    }
