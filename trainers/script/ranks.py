"""One run of a script as several ranks, which start together and end together."""

import math
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from depthsweep.trainers import clock
from depthsweep.trainers.interface import Crashed, Failed, Host
from depthsweep.trainers.script import rendezvous
from depthsweep.trainers.script.diagnosis import Diagnosis
from depthsweep.trainers.script.file_times import file_times
from depthsweep.trainers.script.invocation import CHECKPOINT, Invocation
from depthsweep.trainers.script.listener import Listener

_FOLLOW_SECONDS = 0.2
_GRACE_SECONDS = 3.0
"""After a rank fails, how long the others may take to show that it only lost one of them."""
_CHUNK_BYTES = 32 * 2**20
_LOST_A_PEER = re.compile(r"gloo|NCCL|Dist\w+Error|by peer|Broken pipe", re.IGNORECASE)


class Ranks:
    """It is used as a `Process` is. The listener hears only rank 0."""

    def __init__(
        self,
        invocation: Invocation,
        seed: int,
        folder: Path,
        listener: Listener,
        hosts: Sequence[Host],
        log: Callable[[str], None],
    ) -> None:
        self._listener, self._log = listener, log
        self._diagnoses: dict[int, Diagnosis] = defaultdict(lambda: Diagnosis(None))
        self._statuses: dict[int, int] = {}
        """In the order in which the ranks ended."""
        self._failed_at, self._followed_at = math.inf, 0.0
        self._followers: list[Callable[..., Any]] = []
        """Those whose ranks have not all ended."""
        own, *others = rendezvous.rank_variables(hosts)
        log("its ranks: " + ", ".join(f"{host.ranks} on {host.address}" for host in hosts))
        with ExitStack() as ending:
            for host, ranks in zip(hosts[1:], others, strict=True):
                assert host.follower
                ending.callback(_end, host.follower)
                saved, files = folder / CHECKPOINT, invocation.site.files
                restored = files.state(now=True)
                _send(saved, file_times(saved), host.follower, in_run_folder=False)
                _send(files.folder.root, restored.files, host.follower, in_run_folder=True)
                host.follower("start", seed, ranks, host.address, restored)
                self._followers.append(host.follower)
            self._process = invocation.start(
                seed, folder, self._hear_lines, self._hear, own, own[0]["MASTER_ADDR"]
            )
            ending.callback(self._process.end)
            self._ending = ending.pop_all()

    def _hear_lines(self, lines: list[str]) -> None:
        for line in lines:
            self._diagnoses[0].hear(line)
        self._listener.hear_lines(lines)

    def _hear(self, message: dict[str, Any]) -> None:
        if (rank := message.get("rank")) is None:
            self._listener.hear_message(message)
            return
        if "line" in message:
            self._diagnoses[rank].hear(message["line"])
            self._log(f"[rank {rank}] {message['line']}")
        if (status := message.get("status")) is not None:
            self._statuses[rank] = status
            if status:
                self._failed_at = min(self._failed_at, clock.now())

    def listen(self, seconds: float) -> int | None:
        """Returns 0 once all have ended well. Raises `Crashed` or `Failed` if one has not."""
        launchers = [here := self._process.listen(seconds)]
        if here is not None and self._followers:
            time.sleep(seconds)
        if clock.now() - self._followed_at >= _FOLLOW_SECONDS:
            self._followed_at = clock.now()
            for follower in self._followers.copy():
                messages, status = follower("listen")
                for message in messages:
                    self._hear(message)
                if status is not None:
                    launchers.append(status)
                    self._followers.remove(follower)
        if any(launchers):
            raise Crashed("the process that started its ranks was killed")
        for rank, status in self._statuses.items():
            # torch aborts a rank whose peer has failed, so that is no sign of a kill.
            if status < 0 and status != -signal.SIGABRT:
                raise Crashed(self._ending_of(rank))
        ended = here is not None and not self._followers
        failures = [self._ending_of(rank) for rank, status in self._statuses.items() if status]
        if failures and (ended or clock.now() - self._failed_at > _GRACE_SECONDS):
            raise Failed(min(failures, key=lambda text: bool(_LOST_A_PEER.search(text))))
        return 0 if ended else None

    def _ending_of(self, rank: int) -> str:
        return f"in rank {rank}, {self._diagnoses[rank].ending(self._statuses[rank])}"

    def frozen(self) -> AbstractContextManager[set[Path]]:
        """Only this node's ranks can write to the checkpoint that is kept."""
        return self._process.frozen()

    def end(self) -> None:
        self._ending.close()


def _send(
    folder: Path, names: Iterable[str], follower: Callable[..., Any], *, in_run_folder: bool
) -> None:
    for name in names:
        with (folder / name).open("rb") as file:
            for _ in range((folder / name).stat().st_size // _CHUNK_BYTES + 1):
                follower("append", name, file.read(_CHUNK_BYTES), in_run_folder)


def _end(follower: Callable[..., Any]) -> None:
    with suppress(Crashed):  # Its ranks have ended with it.
        follower("end")
