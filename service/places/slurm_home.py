"""The client of a home some of whose sweeps run on Slurm.

A request about such a sweep goes to its job while that runs, and else to the ledger that waits for
the job. More work for it goes to Slurm again, and never runs on this machine.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_json

from depthsweep.service.client import ApiError, Client
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import starters, turns
from depthsweep.service.home.loans import Loan
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.service.places.home_client import HomeClient
from depthsweep.service.presentation import changes, schemas
from depthsweep.service.presentation.outcomes import ChangedSweep
from depthsweep.service.presentation.problems import EXPECTED, problem, problem_of
from depthsweep.service.slurm import mailbox
from depthsweep.sweeps.domain.errors import Conflict, SweepError, Unavailable
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import control, leases, lending, reading
from depthsweep.trainers import clock

_POLL_SECONDS, _PATIENCE_SECONDS = 1.0, 90.0
_NEWS = TypeAdapter(tuple[int, list[schemas.Trial], list[schemas.Sweep]])


def answer(client: HomeClient, request: httpx.Request) -> httpx.Response:
    """From that client's own ledger: the API, and what a home's client reads by itself."""
    _, _, sweep_id, *rest = request.url.path.split("/")
    try:
        if rest == ["best"]:
            winner = HomeClient.best(client, sweep_id, request.url.params["python"])
            return httpx.Response(200, content=winner.model_dump_json())
        if rest == ["news"]:
            seen = request.url.params.get("seen")
            sweep, news = changes.since(client.db, sweep_id, int(seen) if seen else None, "")
            return httpx.Response(200, content=to_json([sweep.revision, news[:-1], news[-1:]]))
    except EXPECTED as error:
        return _refusal(problem_of(error))
    return client.transport.handle_request(request)


def _refusal(why: schemas.Problem) -> httpx.Response:
    return httpx.Response(why.status, content=why.model_dump_json())


class _Router(httpx.BaseTransport):
    def __init__(self, home: HomeClient) -> None:
        self._home = home

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        _, collection, sweep_id, *_ = [*request.url.path.split("/"), ""]
        if collection != "sweeps" or not sweep_id:
            return self._home.transport.handle_request(request)
        deadline, loan = clock.now() + _PATIENCE_SECONDS, Loan(self._home.settings, sweep_id)
        try:
            while sweep_id in lending.lent_sweeps(self._home.db):
                try:
                    if response := self._ask_its_ledger(loan, request):
                        return response
                except turns.Busy as busy:
                    if response := self._ask_its_job(loan, request, busy):
                        return response
                    if clock.now() > deadline:
                        raise Unavailable(f"no answer came, and {busy}") from None
        except SweepError as error:
            return _refusal(problem_of(error))
        return answer(self._home, request)

    def _ask_its_ledger(self, loan: Loan, request: httpx.Request) -> httpx.Response | None:
        """None if the sweep has come back to the home."""
        with loan.turn(patience=0):
            if loan.settle(self._home.db):
                return None
            if request.method == "DELETE":
                return _must_be_cancelled()
            with (
                loan.ledger() as lent,
                HomeClient(loan.settings, lent) as client,
                closing(answer(client, request)) as response,
            ):
                body = tempfile.TemporaryFile()  # noqa: SIM115
                body.writelines(response.iter_bytes())
            if request.method != "GET":  # After a pause, no job is to wait in the queue.
                loan.settle(self._home.db)
        body.seek(0)
        stream = mailbox.FileBody(body)
        return httpx.Response(response.status_code, headers=response.headers, stream=stream)

    def _ask_its_job(
        self, loan: Loan, request: httpx.Request, busy: turns.Busy
    ) -> httpx.Response | None:
        job = loan.job()
        if not job or busy.claim.job != job.id:  # It is another command's turn.
            time.sleep(0.1)
            return None
        if request.method == "DELETE":
            return _must_be_cancelled()
        try:
            return mailbox.ask(loan.mailbox, request, partial(turns.is_standing, busy.file))
        except Unavailable:
            if request.method != "GET":  # The change may have been made.
                raise
            return None

    def close(self) -> None:
        self._home.transport.close()


def _must_be_cancelled() -> httpx.Response:
    return _refusal(problem(409, "the sweep is with Slurm; cancel it, and let its job end first"))


class SlurmHomeClient(HomeClient):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._http = httpx.Client(transport=_Router(self), trust_env=False)

    def sweeps(
        self, state: Sequence[str] = (), name: str = "", owner: str = ""
    ) -> Iterator[schemas.Sweep]:
        """The home's own ledger has a lent sweep only as it was."""
        if not (lent := lending.lent_sweeps(self.db)):
            yield from super().sweeps(state, name, owner)
            return
        next(super().sweeps(state, name, owner), None)  # It refuses a state that is none.
        for sweep in super().sweeps((), name, owner):
            with suppress(ApiError):
                sweep = self.sweep(sweep.id) if sweep.id in lent else sweep
            if not state or sweep.state in state:
                yield sweep

    def best(self, id: str, python: str = "python") -> schemas.Best:
        return Client.best(self, id, python)

    def events(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        seen: dict[str, int] = {}
        while id in lending.lent_sweeps(self.db):
            news = self._request("GET", f"/sweeps/{id}/news", params=seen)
            seen["seen"], trials, sweeps = _NEWS.validate_json(news.content)
            yield from trials
            yield from sweeps
            if any(sweep.state.ended for sweep in sweeps):
                return
            time.sleep(_POLL_SECONDS)
        yield from super().events(id)

    def delete(self, id: str) -> None:
        super().delete(id)
        Loan(self.settings, id).forget()

    def needs_a_process(self, id: str) -> bool:
        if not Loan(self.settings, id).record():
            return super().needs_a_process(id)
        with self._kept_from_services(id):
            self._submit_again(id)
        return False

    def change(self, id: str, changes: Mapping[str, Any], **options: Any) -> ChangedSweep:
        with self._sent_to_slurm_again(id):
            outcome = super().change(id, changes, **options).outcome
        return ChangedSweep(**vars(self.sweep(id)), outcome=outcome)

    def _sweep(self, method: str, path: str, **request: Any) -> schemas.Sweep:
        if method == "GET":
            return super()._sweep(method, path, **request)
        with self._sent_to_slurm_again(id := path.split("/")[2]):
            super()._sweep(method, path, **request)
        return self.sweep(id)

    @contextmanager
    def _sent_to_slurm_again(self, id: str) -> Iterator[None]:
        """Around a change that may give work to a sweep that has run on Slurm."""
        if not Loan(self.settings, id).record():
            yield
            return
        self.sweep(id)  # Takes it back, if its job has ended.
        with self._kept_from_services(id):
            yield
            self._submit_again(id)

    def _kept_from_services(self, id: str) -> AbstractContextManager[None]:
        """A service on this home would run the sweep here as soon as it is queued."""
        lease = leases.acquire(self.db, leases.starter(id), os.getpid())
        return leases.kept_alive(self.db, lease, on_loss=lambda: None) if lease else nullcontext()

    def _submit_again(self, id: str) -> None:
        """If the sweep is back in the home, has work to do, and nobody is doing it."""
        sweep, loan = reading.sweep(self.db, id), Loan(self.settings, id)
        held, record = leases.held(self.db), loan.record()
        is_taken = held.get(leases.starter(id)) or leases.driver(id) in held
        if is_taken or not record or sweep.state not in (SweepState.QUEUED, SweepState.RUNNING):
            return
        try:
            if starters.read(self.settings, id):
                code = StoredCode.of(self.settings.storage_url, sweep)
                for notice in starters.take_over(self.settings, sweep, code):
                    print(notice, file=sys.stderr)
            folder = Path(record.folder)
            loan.submit(self.db, record.options, folder if folder.is_dir() else Path.cwd())
        except SweepError as error:
            with suppress(Conflict):
                control.pause(self.db, id, str(error))
            raise Conflict(
                f"the sweep runs on Slurm, and is paused: {error}. `depthsweep resume {id}` tries "
                f"again. To have that run it on this machine, first remove {loan.folder}"
            ) from error
