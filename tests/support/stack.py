"""A real `depthsweep serve`, with its Ray and its MLflow server, for tests to drive."""

import itertools
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from depthsweep.service.client import ApiError, Client
from depthsweep.trainers.clock import PATIENCE_VARIABLE

TOY = Path(__file__).with_name("toy")
COMMAND = [sys.executable, "-m", "depthsweep"]
WORKER = "ray::ResourceTrainable"
"""How Tune titles a worker process."""
_PORTS = itertools.cycle(secrets.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    """From below the range that the kernel hands out, so that it stays free until it is bound."""
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(check, what="the condition", timeout=180):
    """The first true value of `check`. The timeout is a guard against hangs, not a measure."""
    deadline = time.monotonic() + timeout
    last, pause = None, 0.02
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (httpx.TransportError, ApiError) as error:
            last = error
        time.sleep(pause := min(1.5 * pause, 0.3))
    raise AssertionError(f"timed out waiting for {what}; last: {last!r}")


def toy_spec(*, top=None, **parameters):
    return {"trainer": "toy", "parameters": parameters} | (top or {})


def packed_spec(**given):
    """Of a toy whose trials share a process on a GPU, as the built-in trainer's do."""
    return toy_spec(**given) | {"trainer": "packed_toy"}


def environment(**settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP_")}
    ours = {f"DEPTHSWEEP_{name.upper()}": str(value) for name, value in settings.items()}
    return inherited | ours | {"PYTHONPATH": str(TOY)}


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def marked_processes(mark):
    """Every live process that inherited `STACK_MARK=mark`, even one whose parent has died."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STACK_MARK") == mark and is_alive(process):
                found.append(process)
    return found


class Stack:
    """`patience` scales how long its watchdogs wait. Other keywords are the service's settings."""

    def __init__(self, home, patience=1, **settings):
        self.home = Path(home)
        self.port, self.mlflow_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = settings.get("token")
        login = f"anyone:{self.token}@" if self.token else ""
        self.mlflow_url = f"http://{login}127.0.0.1:{self.mlflow_port}"
        self.mended = self.home.with_name(f"{self.home.name}-mended")
        """While this file exists, the toy trainer does not misbehave."""
        self.log = self.home.with_name(f"{self.home.name}-{self.port}.log")
        self.log_files = [(self.log.parent, self.log.name), (self.home / "logs", "*.log")]
        """The folders and patterns of the files whose ends are shown when a test fails."""
        self.env = environment(home=home, **settings)
        self.env |= {"TOY_MENDED": str(self.mended), "STACK_MARK": str(self.log)}
        self.env["SPT_NOENV"] = "1"  # or Ray's process titles overwrite the mark
        self.env[PATIENCE_VARIABLE] = str(patience)
        self.client = Client(self.url, self.token)
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        # Both speak plain HTTP, so they need not spend time on loading certificates.
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False)
        self._mlflow_http = httpx.Client(timeout=60, verify=False, headers={"Connection": "close"})
        self.process, self.roles = None, {}

    def start(self):
        ports = ["--port", str(self.port), "--mlflow-port", str(self.mlflow_port)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", *ports], env=self.env, stdout=log, stderr=log
            )

        def ready():
            for process in (self.process, *self.roles.values()):
                assert process.poll() is None, self.log.read_text()
            return self.http.get("/readyz").is_success

        eventually(ready, "the service to be ready")
        return self

    def stop(self):
        """Ends the service as an operator would, and checks that nothing of it is left."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
            self.process.send_signal(signal.SIGTERM)  # A test may leave a job that never ends.
            self.process.wait(120)
        try:
            eventually(lambda: not self.processes(), "all processes to end", timeout=15)
        finally:
            self.kill(self.processes())

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def log_ends(self):
        """The last lines of each log by its path. Of lines that differ only in digits, the last."""
        for folder, pattern in self.log_files:
            for file in sorted(folder.glob(pattern)):
                last_first = {}
                for line in reversed(file.read_text(errors="replace").splitlines()):
                    last_first.setdefault(re.sub(r"\d", "", line), line[:400])
                if last_first:
                    yield str(file), "\n".join(reversed(list(last_first.values())[:40]))

    def processes(self, containing=""):
        found = []
        for process in marked_processes(str(self.log)):
            with suppress(psutil.Error):
                if containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self, processes):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()

    @contextmanager
    def frozen(self):
        """Holds the whole process tree still. A process that was stopped already stays so."""
        seen, stopped = set(), []
        try:
            while fresh := set(self.processes()) - seen:
                seen |= fresh
                for process in fresh:
                    with suppress(psutil.Error):
                        if process.status() != psutil.STATUS_STOPPED:
                            process.suspend()
                            stopped.append(process)
            yield
        finally:
            for process in stopped:
                with suppress(psutil.Error):
                    process.resume()

    def cli(self, *arguments):
        env = self.env | {"DEPTHSWEEP_URL": self.url, "STACK_MARK": ""}
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)

    def until(self, sweep_id, condition, what="the sweep's state", timeout=180):
        seen = []

        def check():
            seen[:] = [self.client.sweep(sweep_id)]
            return condition(seen[0]) and seen[0]

        try:
            return eventually(check, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}; the sweep: {seen}") from None

    def finish(self, sweep_id, state="finished", timeout=300):
        sweep = self.until(sweep_id, lambda s: not s.state.active, "the sweep's end", timeout)
        assert sweep.state == state, sweep.reason
        return sweep

    def run(self, spec, state="finished"):
        return self.finish(self.client.submit(spec).id, state)

    def mirrored(self, sweep_id):
        return self.until(sweep_id, lambda sweep: sweep.mirrored, "MLflow to be level")

    def mlflow(self, method, path, **request):
        url = f"{self.mlflow_url}/api/2.0/mlflow/{path}"
        answer = self._mlflow_http.request(method, url, **request)
        assert answer.is_success, answer.text
        return answer.json()
