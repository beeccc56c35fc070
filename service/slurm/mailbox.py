"""Carries requests to a job and its answers back, as files in a folder that both see.

A login node often cannot reach the ports of a compute node. Only the folder's owner can write in
it, so a request needs no token. Both sides list the folder rather than look for one name, since
NFS remembers for up to a minute that a name was missing.
"""

import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx

from depthsweep.service.presentation.problems import problem
from depthsweep.sweeps.domain.errors import Unavailable

FORMAT = 1
_REQUEST, _TAKEN, _ANSWER = ".request", ".taken", ".answer"
_POLL_SECONDS, _PICK_UP_SECONDS, _CHECK_SECONDS = 0.1, 3.0, 5.0
_FORGOTTEN_SECONDS = 3600.0
_THREADS = 4

Answerer = Callable[[httpx.Request], httpx.Response]


def ask(
    folder: Path, request: httpx.Request, is_served: Callable[[], bool]
) -> httpx.Response | None:
    """None if nobody took the request, which then has no effect."""
    name = secrets.token_hex(8)
    sent, answer = folder / f"{name}{_REQUEST}", folder / f"{name}{_ANSWER}"
    head = {"method": request.method, "url": str(request.url), "headers": dict(request.headers)}
    _write(sent, head, [request.read()])
    try:
        check_at = time.monotonic() + _PICK_UP_SECONDS
        while answer.name not in _names(folder):
            if time.monotonic() >= check_at:
                with suppress(FileNotFoundError):
                    sent.unlink()
                    return None
                if not is_served() and answer.name not in _names(folder):
                    raise Unavailable("the sweep's Slurm job ended before it answered; try again")
                check_at = time.monotonic() + _CHECK_SECONDS
            time.sleep(_POLL_SECONDS / 2)
        file = answer.open("rb")
    finally:
        sent.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)
    reply = _head_of(file)
    return httpx.Response(reply["status"], headers=reply["headers"], stream=FileBody(file))


@contextmanager
def serving(folder: Path, answer: Answerer) -> Iterator[None]:
    """Requests that were taken are answered before the block ends."""
    done = threading.Event()

    def listen(threads: ThreadPoolExecutor) -> None:
        while not done.wait(_POLL_SECONDS):
            with suppress(OSError):  # Its sender has withdrawn it, or the disk is out of reach.
                for name in _names(folder):
                    if name.endswith(_REQUEST):
                        taken = (folder / name).rename((folder / name).with_suffix(_TAKEN))
                        threads.submit(_reply, taken, answer)

    _remove_leftovers(folder)
    with ThreadPoolExecutor(_THREADS) as threads:
        listener = threading.Thread(target=listen, args=[threads], daemon=True)
        listener.start()
        try:
            yield
        finally:
            done.set()
            listener.join()


def _remove_leftovers(folder: Path) -> None:
    """A command that was killed hours ago must not pause this run. A live one sends again."""
    for name in _names(folder):
        with suppress(OSError):
            age = time.time() - (folder / name).stat().st_mtime
            if age > (_FORGOTTEN_SECONDS if name.endswith(_ANSWER) else 60):
                (folder / name).unlink()


def _reply(taken: Path, answer: Answerer) -> None:
    def write(response: httpx.Response) -> None:
        with closing(response):
            head = {"status": response.status_code, "headers": dict(response.headers)}
            _write(taken.with_suffix(_ANSWER), head, response.iter_bytes())

    try:
        with taken.open("rb") as file:
            head = _head_of(file)
            parts = {"headers": head["headers"], "content": file.read()}
        write(answer(httpx.Request(head["method"], head["url"], **parts)))
    except Exception as error:
        logging.exception("cannot answer a request")
        refusal = problem(500, f"the sweep's Slurm job cannot answer: {error}")
        write(httpx.Response(500, content=refusal.model_dump_json()))
    finally:
        taken.unlink(missing_ok=True)


def _names(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return os.listdir(folder)  # noqa: PTH208
    return []


def _write(path: Path, head: dict[str, Any], body: Iterable[bytes]) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    with draft.open("wb") as file:
        file.write(json.dumps({"format": FORMAT} | head).encode() + b"\n")
        file.writelines(body)
    draft.rename(path)


def _head_of(file: IO[bytes]) -> dict[str, Any]:
    head: dict[str, Any] = json.loads(file.readline())
    if head["format"] > FORMAT:
        raise Unavailable("the command and the sweep's Slurm job are of different releases")
    return head


class FileBody(httpx.SyncByteStream):
    """The rest of an open file, which it closes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        return iter(partial(self._file.read, 2**20), b"")

    def close(self) -> None:
        self._file.close()
