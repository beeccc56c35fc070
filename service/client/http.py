"""A typed client of the HTTP API.

with Client("http://127.0.0.1:8000") as client:
    sweep = client.wait(client.submit(Path("sweep.yaml")).id)
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx

from depthsweep.service.client.connection import ApiError, acting_once
from depthsweep.service.client.submitting import Submitter
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.outcomes import ChangedSweep, Outcome
from depthsweep.service.presentation.problems import problem
from depthsweep.service.presentation.python_values import spec_json, tidy_table
from depthsweep.service.presentation.resource_use import ResourceUse
from depthsweep.service.submission import archive
from depthsweep.sweeps.analysis.compare import Comparison
from depthsweep.sweeps.analysis.effects import Effects
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.domain.users import Account
from depthsweep.sweeps.studies.variants.comparison import Variants
from depthsweep.sweeps.studies.versus.comparison import Versus
from depthsweep.trainers import clock

if TYPE_CHECKING:
    import pandas as pd

_RECONNECT_SECONDS = 120.0


class Client(Submitter):
    """`url` and `token` default to `DEPTHSWEEP_URL` and `DEPTHSWEEP_TOKEN`, and then to what
    `depthsweep login` has kept. Raises `ApiError`.
    """

    def rerun(
        self, id: str, overrides: Sequence[str] = (), *, with_secrets: bool = False
    ) -> schemas.Sweep:
        """A new sweep with this one's spec and code.

        Secrets are read from this environment. Your own sweep keeps those that are not set here.
        """
        earlier = self.sweep(id)
        self._secrets_to_send(earlier, with_secrets)
        if earlier.is_script and not earlier.code:
            raise ApiError(problem(404, f"sweep {earlier.id} has no uploaded code"))
        request, _ = self._submission(earlier.spec, overrides, None, (), (), copy_of=earlier.id)
        return self._queue(request)

    def give_secrets(
        self, id: str, values: Mapping[str, str] | None = None, *, with_secrets: bool = False
    ) -> schemas.Sweep:
        """For a sweep that is not running. By default the values are read from this environment."""
        if values is None:
            names = self._secrets_to_send(self.sweep(id), with_secrets)
            values = {name: os.environ[name] for name in names if name in os.environ}
            if names and not values:
                raise ApiError(problem(422, f"export {', '.join(names)} first"))
        return self._sweep("PUT", f"{_path(id)}/secrets", content=json.dumps(dict(values)))

    def _secrets_to_send(self, sweep: schemas.Sweep, with_secrets: bool) -> list[str]:
        """Their names. Someone else's code gets yours only `with_secrets`."""
        names = sweep.secret_names
        if names and not with_secrets and sweep.owner != self.whoami().name:
            why = f"{sweep.owner}'s code would get your {', '.join(names)}"
            raise ApiError(problem(409, f"{why}; add --with-secrets if you trust it"))
        return names

    def download_code(self, id: str, to: Path) -> None:
        """Into a new folder."""
        if to.exists() and (to.is_file() or any(to.iterdir())):
            raise ApiError(problem(409, f"{to} exists already; name a new folder"))
        for name, file in self._code(id).items():
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            (to / name).write_bytes(file.content)
            (to / name).chmod(0o755 if file.executable else 0o644)

    def _code(self, id: str) -> archive.Files:
        return archive.unpack(self._request("GET", f"{_path(id)}/code").content)

    def packages(self, id: str) -> dict[str, str]:
        return self._typed(dict[str, str], "GET", f"{_path(id)}/packages")

    def build_log(self, id: str) -> str:
        return self._request("GET", f"{_path(id)}/build-log").text

    def users(self) -> list[Account]:
        return list(self._pages(Account, "/users"))

    def add_user(
        self,
        name: str,
        *,
        admin: bool = False,
        max_gpus: int | None = None,
        max_cpus: int | None = None,
        take_over: bool = False,
    ) -> schemas.Token:
        """`take_over` gives them the sweeps and data sets of a removed user of this name."""
        wanted = {"name": name, "admin": admin, "max_gpus": max_gpus, "max_cpus": max_cpus}
        return self._typed(schemas.Token, "POST", "/users", json=wanted | {"take_over": take_over})

    def set_role(self, name: str, *, admin: bool) -> Account:
        return self._typed(Account, "PATCH", _path(name, "users"), json={"admin": admin})

    def limit_user(self, name: str, **limits: int | None) -> Account:
        """`max_gpus` or `max_cpus`. None lifts a limit."""
        return self._typed(Account, "PATCH", _path(name, "users"), json=limits)

    def replace_token(self, name: str) -> schemas.Token:
        return self._typed(schemas.Token, "POST", f"{_path(name, 'users')}/token")

    def remove_user(self, name: str) -> None:
        self._request("DELETE", _path(name, "users"))

    def remove_dataset(self, name: str) -> None:
        """Once every sweep on it has ended. Those keep their results, but cannot train again."""
        self._request("DELETE", _path(name, "datasets"))

    def sweeps(
        self, state: Sequence[str] = (), name: str = "", owner: str = ""
    ) -> Iterator[schemas.Sweep]:
        """Newest first."""
        return self._pages(schemas.Sweep, "/sweeps", state=list(state), name=name, owner=owner)

    def sweep(self, id: str) -> schemas.Sweep:
        return self._sweep("GET", _path(id))

    def trials(self, id: str, state: Sequence[str] = ()) -> Iterator[schemas.Trial]:
        return self._pages(schemas.Trial, f"{_path(id)}/trials", state=list(state))

    def trial(self, id: str, number: int) -> schemas.Trial:
        return self._typed(schemas.Trial, "GET", f"{_path(id)}/trials/{number}")

    def replicates(self, id: str, number: int) -> list[schemas.Replicate]:
        return list(self._pages(schemas.Replicate, f"{_path(id)}/trials/{number}/replicates"))

    def history(self, id: str, number: int) -> Iterator[schemas.Epoch]:
        return self._pages(schemas.Epoch, f"{_path(id)}/trials/{number}/history")

    def steps(
        self, id: str, number: int, replicate: int = 0, points: int = 1000
    ) -> list[schemas.Steps]:
        path = f"{_path(id)}/trials/{number}/steps"
        return list(self._pages(schemas.Steps, path, replicate=replicate, points=points))

    def dataframe(self, id: str) -> "pd.DataFrame":
        """A row for each replicate, and a column for each parameter and metric."""
        return tidy_table((trial, self.replicates(id, trial.number)) for trial in self.trials(id))

    def logs(self, id: str, number: int, replicate: int | None = None) -> str:
        """Of one replicate's job; or else of each job, with the one that failed last."""
        path = f"{_path(id)}/trials/{number}/logs"
        return self._request("GET", path, params=_given(replicate=replicate)).text

    def resource_use(self, id: str, number: int, replicate: int = 0) -> ResourceUse:
        """The CPU, memory and GPU use of that replicate's job, over time."""
        path = f"{_path(id)}/trials/{number}/resources"
        return self._typed(ResourceUse, "GET", path, params={"replicate": replicate})

    def model(self, id: str, number: int, format: str = "safetensors") -> bytes:
        path = f"{_path(id)}/trials/{number}/model"
        return self._request("GET", path, params={"format": format}).content

    def download_model(self, id: str, number: int, to: Path, format: str = "safetensors") -> None:
        """As `model`, but into a file, and with little memory whatever the size."""
        path = f"{_path(id)}/trials/{number}/model"
        self._download(path, to, format=format)

    def best(self, id: str, python: str = "python") -> schemas.Best:
        """`python` is the one for its command to name."""
        return self._typed(schemas.Best, "GET", f"{_path(id)}/best", params={"python": python})

    def outputs(self, id: str, number: int | None = None) -> list[schemas.Outputs]:
        """What each run of that trial wrote; or else each run whose files are kept."""
        trial = "" if number is None else f"/trials/{number}"
        return list(self._pages(schemas.Outputs, f"{_path(id)}{trial}/outputs"))

    def download_outputs(
        self, id: str, number: int, to: Path, replicate: int = 0, file: str | None = None
    ) -> None:
        """A zip of what one run wrote, or one `file` of it."""
        self._download(f"{_path(id)}/trials/{number}/outputs/{replicate}", to, **_given(file=file))

    def _download(self, path: str, to: Path, **params: Any) -> None:
        answer = self._request("GET", path, stream=True, params=params)
        draft = Path(f"{to}.part")
        try:
            with draft.open("wb") as file:
                file.writelines(answer.iter_bytes())
            draft.replace(to)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error
        finally:
            answer.close()
            draft.unlink(missing_ok=True)

    def finding(self, id: str) -> Finding:
        """As data; `str` of it is the text."""
        return self._typed(Finding, "GET", f"{_path(id)}/finding")

    def ranking(self, id: str) -> schemas.Standings:
        return self._typed(schemas.Standings, "GET", f"{_path(id)}/ranking")

    def compare(
        self,
        id: str,
        a: int,
        b: int,
        *,
        metric: str | None = None,
        b_sweep: str | None = None,
        detect: float | None = None,
    ) -> Comparison:
        params = _given(a=a, b=b, metric=metric, b_sweep=b_sweep, detect=detect)
        return self._typed(Comparison, "GET", f"{_path(id)}/compare", params=params)

    def front(self, id: str) -> list[schemas.Trial]:
        """The feasible trials that no other beats on every goal."""
        return list(self._pages(schemas.Trial, f"{_path(id)}/front"))

    def effects(self, id: str, metric: str | None = None) -> Effects:
        return self._typed(Effects, "GET", f"{_path(id)}/effects", params=_given(metric=metric))

    def variants(self, id: str, metric: str | None = None) -> Variants:
        return self._typed(Variants, "GET", f"{_path(id)}/variants", params=_given(metric=metric))

    def versus(self, id: str, metric: str | None = None) -> Versus:
        return self._typed(Versus, "GET", f"{_path(id)}/versus", params=_given(metric=metric))

    def report(self, id: str) -> str:
        return self._request("GET", f"{_path(id)}/report").text

    def cluster(self) -> schemas.Cluster:
        return schemas.Cluster.model_validate_json(self._request("GET", "/cluster").content)

    def drain(self) -> schemas.Cluster:
        """Returns at once. `cluster().drain` is `drained` when the last job has stopped."""
        return self._typed(schemas.Cluster, "POST", "/cluster/drain")

    def undrain(self) -> schemas.Cluster:
        return self._typed(schemas.Cluster, "DELETE", "/cluster/drain")

    def pause(self, id: str, *, now: bool = False) -> schemas.Sweep:
        """Jobs that cannot resume finish first. With `now` they stop, and later start over."""
        return self._sweep("POST", f"{_path(id)}/pause", params={"now": now}, headers=acting_once())

    def resume(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/resume", headers=acting_once())

    def cancel(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/cancel", headers=acting_once())

    def retry(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/retry", headers=acting_once())

    def change(
        self,
        id: str,
        changes: Mapping[str, Any],
        *,
        if_match: str | None = None,
        idempotency_key: str | None = None,
    ) -> ChangedSweep:
        """Any keys of `PATCH /sweeps/{id}`. `if_match` is the `spec_tag` that it must have."""
        headers = acting_once(idempotency_key)
        if if_match:
            headers["If-Match"] = f'"{if_match}"'.encode()
        body = spec_json(dict(changes))
        return self._typed(ChangedSweep, "PATCH", _path(id), content=body, headers=headers)

    def preview(self, id: str, changes: Mapping[str, Any]) -> Outcome:
        """What that change would run. It raises what the change would."""
        return self._typed(
            Outcome, "POST", f"{_path(id)}/preview", content=spec_json(dict(changes))
        )

    def extend(self, id: str, **changes: float | str | None) -> ChangedSweep:
        """New totals for `run_cap`, `time_budget`, `seeds`, `repeats` and `patience`; or a new
        `max_concurrent` or `priority`; or `continue_search=True` after a cancel.
        """
        return self.change(id, changes)

    def confirm(self, id: str) -> ChangedSweep:
        """Rerun the leaders on fresh seeds, and then the winner on yet others."""
        return self.change(id, {"confirm": True})

    def steer(
        self,
        id: str,
        parameters: Mapping[str, Any] | None = None,
        try_first: Sequence[Mapping[str, Any]] = (),
        *,
        run_cap: int | None = None,
    ) -> ChangedSweep:
        """Replace entries of `parameters`, and add points to run next."""
        changes = _given(parameters=parameters, try_first=list(try_first), run_cap=run_cap)
        return self.change(id, changes)

    def stop_trial(self, id: str, number: int) -> schemas.Trial:
        return self._typed(
            schemas.Trial, "POST", f"{_path(id)}/trials/{number}/stop", headers=acting_once()
        )

    def delete(self, id: str) -> None:
        self._request("DELETE", _path(id))

    def events(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        """Each change until the sweep ends. Outlasts a restart of the service."""
        self.sweep(id)
        heard_at = clock.now()
        while True:
            try:
                for event in self._stream(id):
                    heard_at = clock.now()
                    yield event
                    if isinstance(event, schemas.Sweep) and event.state.ended:
                        return
                heard_at = clock.now()
            except ApiError as error:
                if error.status != 503 or clock.now() - heard_at > _RECONNECT_SECONDS:
                    raise
            time.sleep(1)

    def wait(self, id: str) -> schemas.Sweep:
        """Until the sweep has ended or is paused."""
        changes = (event for event in self.events(id) if isinstance(event, schemas.Sweep))
        return next(sweep for sweep in changes if not sweep.state.active)

    def _stream(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        answer = self._request("GET", f"{_path(id)}/events", stream=True)
        kind: type[schemas.Sweep | schemas.Trial] = schemas.Sweep
        pending = b""
        try:
            # Not `iter_lines`, which also splits at the Unicode line separators in a name.
            for chunk in answer.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    field, _, value = line.partition(b": ")
                    if field == b"event":
                        kind = schemas.Trial if value == b"trial" else schemas.Sweep
                    elif field == b"data":
                        yield kind.model_validate_json(value)
        except httpx.HTTPError:
            return
        finally:
            answer.close()

    def _sweep(self, method: str, path: str, **request: Any) -> schemas.Sweep:
        return self._typed(schemas.Sweep, method, path, **request)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _path(key: str, collection: str = "sweeps") -> str:
    return f"/{collection}/{quote(key, safe='', errors='replace')}"
