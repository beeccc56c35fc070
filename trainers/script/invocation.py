"""How a trial's script is started on this node: its command, its folder and its variables."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed, Unsound
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.adapters import handover, hooks, null_text
from depthsweep.trainers.script.adapters.handover import Handover
from depthsweep.trainers.script.adapters.seed_settings import leaves, seed_names
from depthsweep.trainers.script.config_file import ConfigFile
from depthsweep.trainers.script.forks import inherited_values
from depthsweep.trainers.script.inbox import Inbox
from depthsweep.trainers.script.job_site import Script, Site
from depthsweep.trainers.script.masking import Mask
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.rendezvous import interface_variables
from depthsweep.trainers.script.sources import Sources

PYTHONS = ("python", "python3")
CHECKPOINT, MODEL = "checkpoint", "model"
_STARTUP = Path(__file__).with_name("adapters") / "startup"
_RANK_LAUNCHER = Path(__file__).with_name("rank_launcher.py")
_DEFAULTS = {
    "GIT_OPTIONAL_LOCKS": "0",  # Or `git status` would refresh the user's index.
    "HYDRA_FULL_ERROR": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_IMPORTS_HYDRA = re.compile(rb"^\s*(?:import|from) hydra\b", re.MULTILINE)
_MOST_NULL_TESTS = 100
"""They travel in a variable, whose size is limited."""
_SHELL_SUFFIXES = (".sh", ".bash")
_USES_ARGUMENTS = re.compile(
    r"\$\{?[@*#!1-9]|getopts|\bfor \w+\s*(;|do)|\bsource\b|^\s*\. ", re.MULTILINE
)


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
        self.uses_hydra = source.suffix == ".py" and bool(
            _IMPORTS_HYDRA.search(source.read_bytes())
        )
        self._start, self._starts = starts, command[starts].replace("${program}", self._program)
        self._flag_params = {} if script.config else script.params
        self.arguments = macros.arguments(command, self._flag_params, self.uses_hydra)
        """The words that hold each parameter."""
        self.sources = Sources(site.original, workplace.files.values())
        self._mentioned: dict[str, bool] = {}
        # The rest is known once it has started.
        self.seed = 0
        self.inherited: dict[str, Any] = {}
        """For a pbt fork, its parent's value of each parameter that has changed."""
        self.has_ranks = self.has_seeded_config = self.has_mended_files = False

    def _words(self, seed: int, folder: Path, variables: Mapping[str, str]) -> list[str]:
        texts = {
            "interpreter": str(self.site.python),
            "program": self._program,
            "args_json_file": str(folder / "params.json"),
            "seed": str(seed),
            "checkpoint_dir": str(folder / CHECKPOINT),
            "model_dir": str(folder / MODEL),
            "args_json": json.dumps(self.script.params),
            **variables,
        }
        return macros.expand(self._command, self._flag_params, texts, self.uses_hydra)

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
        address: str = "",
    ) -> Process:
        """With `ranks`, the script is started once for each, with those further variables.

        The ranks reach each other at this node's `address`, unless a variable chooses another.
        """
        for name in (CHECKPOINT, MODEL):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self.seed, self.has_ranks, script = seed, bool(ranks), self.script
        if script.in_generations:
            self.inherited = inherited_values(folder / "params.json", script.params)
        (folder / "params.json").write_text(json.dumps(script.params))
        self._mend_line_endings()
        config = script.config and self._write_config(script.config, seed)
        self.site.hand_over(folder)
        run_name = f"trial {self.script.trial} (seed {seed})"
        own = self.site.files.adapter_variables(self.site.workplace, run_name) | {
            "DEPTHSWEEP_SEED": str(seed),
            "DEPTHSWEEP_CHECKPOINT_DIR": str(folder / CHECKPOINT),
            "DEPTHSWEEP_MODEL_DIR": str(folder / MODEL),
            handover.VARIABLE: json.dumps(self._handover(seed)._asdict()),
            **({hooks.WATCH_CONFIG: str(config)} if config else {}),
        }
        for name, value in interface_variables(address).items() if ranks else ():
            own[name] = self._environment.get(name) or value
        launcher = [str(self.site.python), "-I", "-S", str(_RANK_LAUNCHER), json.dumps(ranks)]
        return Process(
            (launcher if ranks else []) + self._words(seed, folder, self._variables),
            self.working_folder,
            self._environment | own,
            lambda lines: hear_lines([self._mask.text(line) for line in lines]),
            Inbox(self.site.folder, lambda message: hear_message(self._mask.message(message))),
            self.site.confine(),
        )

    def _handover(self, seed: int) -> Handover:
        script = self.script
        # Folds differ by their data, which a script may divide by its own seed.
        has_several = script.several_seeds and not script.fold
        has_null = None in script.params.values()
        null_tests = self.sources.lines(null_text.TESTS_FOR_IT) if has_null else ()
        return Handover(
            sent={name: self.arguments.get(name) for name in self._flag_params},
            fixed_words=[word for word in script.command if word.startswith("-")],
            seed=seed if has_several else None,
            offers_seed=self._offers_seed,
            shifts_constants=script.reseed and script.replicate > 0,
            project=str(self._code),
            inherited=self.inherited,
            in_config=bool(script.config),
            null_tests=[line.text.strip()[:200] for line in islice(null_tests, _MOST_NULL_TESTS)],
        )

    @property
    def _offers_seed(self) -> bool:
        script = self.script
        in_command = (w.partition("=")[0] for w in script.command if "=" in w or w[:1] == "-")
        named = seed_names([*dict(leaves(script.params)), *in_command])
        is_set = named or macros.uses(script.command, "seed")
        return script.several_seeds and not script.fold and not is_set

    def _write_config(self, name: str, seed: int) -> Path:
        path = Path(os.path.normpath(self.working_folder / name))
        try:
            config = ConfigFile(
                name, (self.site.original / path.relative_to(self._code)).read_bytes()
            )
            seeds = dict.fromkeys(config.seed_names() if self._offers_seed else (), seed)
            for key, value in (seeds | self.script.params).items():
                config.set(key, value)
        except (OSError, ValueError) as error:
            raise Unsound(f"the parameters cannot be written to {name}: {error}") from error
        self.has_seeded_config = bool(seeds)
        self._replace(path, config.content())
        return path

    def _mend_line_endings(self) -> None:
        """A shell takes the carriage return that Windows writes for part of the line."""
        for name in self.site.workplace.files.values():
            path, is_started = self._code / name, str(self._code / name) == self._starts
            if path.suffix in _SHELL_SUFFIXES or is_started:
                content = (self.site.original / name).read_bytes()
                if content.partition(b"\n")[0].endswith(b"\r") and b"\0" not in content:
                    self._replace(path, content.replace(b"\r\n", b"\n"))
                    self.has_mended_files = True

    def _replace(self, path: Path, content: bytes) -> None:
        """In the run's folder, where it then counts as part of the project."""
        folder = self.site.files.folder
        folder.make_real(path.parent)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(
            0o755
            if os.access(self.site.original / path.relative_to(self._code), os.X_OK)
            else 0o644
        )
        folder.accept(path)

    def named(self, file: str) -> str:
        """A file of the project, as the spec would name it."""
        return os.path.relpath(self._code / file, self.working_folder)

    def mentions(self, text: str) -> bool:
        if text not in self._mentioned:
            in_command = any(text in word for word in self.script.command)
            self._mentioned[text] = in_command or self.sources.mention(text)
        return self._mentioned[text]

    @property
    def is_python(self) -> bool:
        """Whether the command starts a Python that has the adapters, and not a launcher."""
        starts = self._starts
        options = takewhile(lambda word: word.startswith("-"), self._command[self._start + 1 :])
        if starts == "${interpreter}" or Path(starts).name.startswith("python"):
            return not any(re.match(r"-[a-zB]*[EIS]", word) for word in options)
        return starts.endswith(".py")

    def launcher_may_take(self, name: str, *, is_passed_on: bool) -> bool:
        """Whether something that we cannot hear may read that parameter's argument."""
        if self.is_python:
            return False
        files = (file for file in self.site.workplace.files.values() if not file.endswith(".py"))
        own = [(self.site.original / file).read_text(errors="replace") for file in files]
        text = "\n".join([*own, *self.script.command])
        if is_passed_on:
            return bool(re.search(rf"\b{re.escape(name)}\b", text))
        starts = Path(self._starts)
        is_shell = starts.suffix in _SHELL_SUFFIXES or starts.name in macros.SHELLS
        return not is_shell or bool(_USES_ARGUMENTS.search(text))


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
