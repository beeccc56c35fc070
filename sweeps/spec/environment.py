"""A spec's `environment`: the Python, the packages and the variables that a script runs with."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from depthsweep.sweeps.spec.parameter import Section
from depthsweep.trainers.script.environments.recipe import Recipe

_OURS = re.compile(r"DEPTHSWEEP_\w*|CUDA_VISIBLE_DEVICES")
_LISTS = ("requirements", "project", "conda")
_CONDA_SUFFIXES = (".yml", ".yaml")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", name, re.ASCII):
        # Not quoted, since it may be a secret that was written in place of its name.
        raise ValueError("should be a variable's name alone, of letters, digits and '_'")
    if _OURS.fullmatch(name):
        raise ValueError(f"{name} is set by the service")
    return name


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


Name = Annotated[str, AfterValidator(_variable_name)]
Text = Annotated[str, Field(max_length=4000), AfterValidator(_no_nul)]
PathText = Annotated[Text, Field(min_length=1)]
Names = Annotated[
    list[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]{0,199}$")]], Field(max_length=100)
]


class Environment(Section):
    """What a script runs in. Paths start at its working folder."""

    requirements: PathText | None = None
    """A requirements file, to build an environment from."""
    project: PathText | None = None
    """The folder of a uv, Poetry, Pipenv or setuptools project, to build an environment from."""
    conda: PathText | None = None
    """An environment.yml, to build an environment from with micromamba, mamba or conda."""
    extras: Names | None = None
    """The project's optional dependencies to install too."""
    groups: Names | None = None
    """The project's dependency groups to install, besides those that its tool installs unasked."""
    python: PathText | None = None
    """An interpreter to use as it is. With requirements or project, the Python to build on."""
    variables: dict[Name, Text] = Field(default_factory=dict, max_length=100)
    """Environment variables to set. Their values are shown with the spec."""
    secrets: list[Name] = Field(default_factory=list, max_length=100)
    """The names of variables whose values are taken from whoever submits, and never shown."""

    @model_validator(mode="before")
    @classmethod
    def _names_only(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("secrets"), dict):
            raise ValueError("secrets takes only names, as in [HF_TOKEN]; export their values")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(given := [key for key in _LISTS if getattr(self, key)]) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        if (self.extras or self.groups) and (not self.project or self.uses_conda):
            raise ValueError("extras and groups are those of a project, and need `project`")
        if self.python and self.uses_conda:
            raise ValueError(f"conda takes its Python from {self.named_path}, so leave python out")
        if self.conda and not self.conda.endswith(_CONDA_SUFFIXES):
            raise ValueError(
                "conda should name a .yml file; for an existing environment, use python"
            )
        if both := self.variables.keys() & self.secrets:
            raise ValueError(f"{min(both)} is among both the variables and the secrets")
        if not self.is_built and re.fullmatch(r"[\d.]+", self.python or ""):
            raise ValueError("a version of Python needs requirements or project beside it")
        return self

    @property
    def is_built(self) -> bool:
        return bool(self.named_path)

    @property
    def named_path(self) -> str:
        """The file or folder that it is built from. Empty if it is not built."""
        return self.requirements or self.project or self.conda or ""

    @property
    def named_by(self) -> str:
        """The key that has that path."""
        return next((key for key in _LISTS if getattr(self, key)), "")

    @property
    def uses_conda(self) -> bool:
        return self.named_path.endswith(_CONDA_SUFFIXES)

    @property
    def has_interpreter(self) -> bool:
        """Whether the script runs on another Python than the worker's."""
        return self.is_built or bool(self.python)

    @property
    def names(self) -> set[str]:
        """The names of all the variables that it sets, secret or not."""
        return {*self.variables, *self.secrets}

    @property
    def chooses_code(self) -> bool:
        """Whether it can make a program run other code than its own, as LD_PRELOAD does."""
        return bool(self.python or self.names)

    @property
    def recipe(self) -> Recipe:
        return Recipe(is_project=bool(self.project), python=self.python, variables=self.variables)
