"""Gets one job's nodes ready for its script, and starts that as one process or as ranks."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from depthsweep.trainers.interface import Context, Crashed, Host
from depthsweep.trainers.script.environments.recipe import Preparing
from depthsweep.trainers.script.invocation import Invocation
from depthsweep.trainers.script.job_site import Script, Site
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.ranks import Ranks


class Launcher:
    def __init__(self, script: Script, processes: int | None, context: Context) -> None:
        self._processes, self._context = processes, context
        self.site = Site(script, context.log, self._log_of_build)
        self._followers = [host.follower for host in context.hosts if host.follower]
        self._has_told_packages = self._has_waited = False

    def _log_of_build(self, line: str) -> None:
        self._context.log(line)
        self._context.log_build(line)

    def prepare(self) -> None:
        """Raises `Preparing` until every node is ready, and then once more to say so."""
        try:
            self._prepare()
        except Preparing:
            self._has_waited = True
            raise
        if self._has_waited:
            self._has_waited = False
            raise Preparing(None)

    def _prepare(self) -> None:
        if busy := self.site.prepare():
            raise busy
        script = self.site.script
        if interpreter := self.site.interpreter:
            if script.recipe.packages is None and not self._has_told_packages:
                self._has_told_packages = True
                raise Preparing("has its environment", packages=interpreter.packages)
            script = script.with_packages(interpreter.packages)
        for follower in self._followers:
            busy, lines = follower("prepare", script)
            for line in lines:
                self._log_of_build(line)
            if busy:
                raise busy
        if busy := self.site.wait_for_shared_folders():
            raise busy

    @cached_property
    def invocation(self) -> Invocation:
        return Invocation(self.site)

    def start(self, seed: int, folder: Path, listener: Listener) -> Process | Ranks:
        context, invocation = self._context, self.invocation
        listener.command = invocation.shown(seed, folder)
        context.log(f"seed {seed}: {listener.command}")
        if self._processes is None:
            return invocation.start(seed, folder, listener.hear_lines, listener.hear_message)
        hosts = context.hosts or [Host(address="127.0.0.1", ranks=self._processes, gpus=None)]
        return Ranks(invocation, seed, folder, listener, hosts, context.log)

    def close(self) -> None:
        self.site.close()
        for follower in self._followers:
            with suppress(Crashed):
                follower("close")
