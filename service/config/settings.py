"""The service's settings. Each is read from `DEPTHSWEEP_<NAME>`.

A secret may instead be kept in the file that `DEPTHSWEEP_<NAME>_FILE` names.
"""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.tune.environment import split_address
from depthsweep.trainers.script import node_settings

Names = Annotated[list[str], NoDecode]
_SECRETS = ("token", "database_url", "storage", "mlflow_tracking_uri", "mlflow_token")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEPTHSWEEP_", env_ignore_empty=True)

    home: Path = Field(Path("depthsweep-home"), validate_default=True)
    data_dir: Path | None = None
    database_url: SecretStr | None = None
    storage: SecretStr | None = None

    token: SecretStr | None = None
    allowed_hosts: Names = []
    webhook_hosts: Names = []
    programs_dir: Path | None = None
    allow_code: bool = False
    trust_members: bool = False

    cache_dir: Path | None = None
    trial_uids: str | None = None
    trial_memory_gib: float | None = Field(None, gt=0, le=10**6)
    trial_disk_gib: float | None = Field(None, gt=0, le=10**6)

    ray_address: str | None = None
    cpus: int | None = Field(None, ge=1)
    gpus: int | None = Field(None, ge=0)
    checkpoint_seconds: float = Field(20.0, ge=0)

    mlflow_tracking_uri: SecretStr | None = None
    mlflow_token: SecretStr | None = None
    mlflow_url: str | None = None
    public_url: str | None = None

    @field_validator("home", "data_dir", "programs_dir", "cache_dir")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("allowed_hosts", "webhook_hosts", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.lower().replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("ray_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @field_validator("trial_uids")
    @classmethod
    def _a_range(cls, uids: str | None) -> str | None:
        if uids is not None:
            node_settings.uid_range(uids)
        return uids

    @property
    def node_variables(self) -> dict[str, str]:
        """What a node passes on to its workers."""
        values = self.model_dump(include=set(node_settings.NAMES))
        default = node_settings.default_cache_dir(separated=bool(self.trial_uids))
        values["cache_dir"] = self.cache_dir or default
        return {f"DEPTHSWEEP_{name.upper()}": str(value) for name, value in values.items() if value}

    @property
    def ledger_url(self) -> str:
        url = self.database_url
        return url.get_secret_value() if url else f"sqlite:///{self.home / 'ledger.db'}"

    @property
    def storage_url(self) -> str:
        url = self.storage.get_secret_value() if self.storage else str(self.home)
        return url if "://" in url else str(Path(url).expanduser().absolute())

    @property
    def own_mlflow_store(self) -> str:
        return f"sqlite:///{self.home / 'mlflow.db'}"


def load_settings(**given: Any) -> Settings:
    """The environment's settings, with those `given` and not None laid over them."""
    given = {name: value for name, value in given.items() if value is not None}
    try:
        return Settings(**_secrets_in_files() | given)
    except ValidationError as error:
        names = ((f"DEPTHSWEEP_{e['loc'][0]}".upper(), e["msg"]) for e in error.errors())
        mistakes = (Mistake(name, text.removeprefix("Value error, ")) for name, text in names)
        raise BadInput(*mistakes) from None


def _secrets_in_files() -> dict[str, Any]:
    found = {}
    for name in _SECRETS:
        plain = f"DEPTHSWEEP_{name.upper()}"
        variable = f"{plain}_FILE"
        if not (path := os.environ.get(variable)):
            continue
        if os.environ.get(plain):
            raise BadInput(Mistake(variable, f"{plain} is set too; set only one of them"))
        try:
            found[name] = Path(path).read_text().strip()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not text")
            raise BadInput(Mistake(variable, f"cannot read {path}: {cause}")) from None
        if not found[name]:
            raise BadInput(Mistake(variable, f"{path} is empty"))
    return found
