"""The service's settings. Each is read from `DEPTHSWEEP_<NAME>`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from depthsweep.sweeps.errors import BadInput, Mistake

Names = Annotated[list[str], NoDecode]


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

    ray_address: str | None = None
    cpus: int | None = Field(None, ge=1)
    gpus: int | None = Field(None, ge=0)
    checkpoint_seconds: float = Field(20.0, ge=0)

    mlflow_tracking_uri: SecretStr | None = None
    mlflow_url: str | None = None

    @field_validator("home", "data_dir", "programs_dir")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("allowed_hosts", "webhook_hosts", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.lower().replace(",", " ").split() if isinstance(value, str) else value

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
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        names = ((f"DEPTHSWEEP_{e['loc'][0]}".upper(), e["msg"]) for e in error.errors())
        raise BadInput(*(Mistake(name, message) for name, message in names)) from None
