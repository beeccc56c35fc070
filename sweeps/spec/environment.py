"""A spec's `environment`: the Python, the packages and the variables that a script runs with."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from depthsweep.sweeps.spec.parameter import Section
from depthsweep.trainers.script.environments.recipe import Recipe

_OURS = re.compile(r"DEPTHSWEEP_\w*|CUDA_VISIBLE_DEVICES")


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


class Environment(Section):
    """What a script runs in. Paths start at its working folder."""

    requirements: PathText | None = None
    """A requirements file, to build an environment from."""
    project: PathText | None = None
    """A folder with pyproject.toml and perhaps uv.lock, to build an environment from."""
    python: PathText | None = None
    """Alone, an interpreter to use as it is. Otherwise the version, or the one, to build on."""
    variables: dict[Name, Text] = Field(default_factory=dict, max_length=100)
    """They are shown with the spec."""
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
        if self.requirements and self.project:
            raise ValueError("give requirements or project, not both")
        if both := self.variables.keys() & self.secrets:
            raise ValueError(f"{min(both)} is among both the variables and the secrets")
        if not self.is_built and re.fullmatch(r"[\d.]+", self.python or ""):
            raise ValueError("a version of Python needs requirements or project beside it")
        return self

    @property
    def is_built(self) -> bool:
        return bool(self.requirements or self.project)

    @property
    def has_interpreter(self) -> bool:
        """Whether the script runs on another Python than the worker's."""
        return self.is_built or bool(self.python)

    @property
    def names(self) -> set[str]:
        """Of all the variables that it sets."""
        return {*self.variables, *self.secrets}

    @property
    def recipe(self) -> Recipe:
        return Recipe(is_project=bool(self.project), python=self.python, variables=self.variables)
