"""Runs the API and its supervisor until a signal ends them."""

import gc
import logging
import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from depthsweep.service.api.deps import Service
from depthsweep.service.config.logs import send_logs_to
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.service.home import serving as served_home
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.home.privacy import keep_state_from_others
from depthsweep.service.presentation.links import NoteHost
from depthsweep.service.runtime.access import is_loopback
from depthsweep.service.runtime.app import create_app
from depthsweep.service.runtime.gpu_warning import warn_if_torch_is_unfit
from depthsweep.service.runtime.stopping import STOP_AT_ONCE, handle_stop_signals
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.errors import BadInput, Mistake, Unavailable
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.domain.waiting_for_jobs import STOPPING, new_reasons
from depthsweep.sweeps.ledger import reading
from depthsweep.trainers.script.containment.upkeep import why_not_separable
from depthsweep.trainers.script.node_settings import NodeSettings


def listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadInput(Mistake(option, f"cannot listen on {host}:{port}: {cause}")) from error
    # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _prepare_for_code(settings: Settings) -> None:
    if not settings.token:
        message = "lets users run any code here, so DEPTHSWEEP_TOKEN must be set"
        raise BadInput(Mistake("DEPTHSWEEP_ALLOW_CODE", message))
    keep_state_from_others(settings)
    if settings.ray_address:
        return
    files = (
        value for name, value in os.environ.items() if re.fullmatch("DEPTHSWEEP_.*_FILE", name)
    )
    database = settings.ledger_url.removeprefix("sqlite:///")
    if why := why_not_separable(
        NodeSettings.read(), [Path(at).absolute() for at in (*files, database)]
    ):
        raise BadInput(Mistake("DEPTHSWEEP_TRIAL_UIDS", why))


def _warn_of_mingled_code(
    settings: Settings, nodes: list[Node], warned: set[str], say: Callable[[str], None]
) -> None:
    for name in {node.name for node in nodes if node.cpus and not node.separates_code} - warned:
        warned.add(name)
        effect = "It can read every sweep's files and the tokens."
        if not settings.trust_members:
            effect = "So only admins' code runs there, unless DEPTHSWEEP_TRUST_MEMBERS=true."
        say(
            f"warning: on {name}, uploaded code runs as the worker's own OS user. {effect} "
            "To keep it apart, use Compose, or set DEPTHSWEEP_TRIAL_UIDS there."
        )


def _drain(service: Service, say: Callable[[str], None]) -> None:
    """The API still answers meanwhile, so users see what is waited for, and can stop their jobs."""
    supervisor, said = service.supervisor, set[str]()
    supervisor.drain(to_stop=True)
    say(f"{STOPPING} {STOP_AT_ONCE}")
    while supervisor.drain_state != "drained" and not supervisor.hurry.wait(0.2):
        with suppress(Unavailable):
            sweeps = reading.active_sweeps(service.db)
            for line in new_reasons([(sweep.id, sweep.reason) for sweep in sweeps], said):
                say(line)


def serve(
    settings: Settings, host: str, port: int, mlflow_port: int, say: Callable[[str], None]
) -> None:
    if not settings.token and not is_loopback(host):
        message = f"other machines can reach {host!r}, so DEPTHSWEEP_TOKEN must be set"
        raise BadInput(Mistake("--host", message))
    if settings.allow_code:
        _prepare_for_code(settings)
    listener = listen(host, port, "--port")
    if not settings.mlflow_tracking_uri:
        listen("127.0.0.1", mlflow_port, "--mlflow-port").close()
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    reachable = re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", address)
    settings = settings.model_copy(update={"public_url": settings.public_url or reachable})
    db = open_ledger(settings)
    outside_mlflow.refuse_if_unfit(settings)
    send_logs_to(logging.StreamHandler())
    supervisor = Supervisor(settings, db, mlflow_port=mlflow_port)
    service = Service(settings, db, supervisor)
    app = NoteHost(create_app(service))
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3)
    server = uvicorn.Server(config)
    stop = threading.Event()
    handle_stop_signals(stop, supervisor.hurry)
    # In a thread, so that the signals are ours and not uvicorn's.
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    gc.freeze()  # Or a full collection would walk every imported module, and stall all answers.
    notice = ExitStack()
    try:
        notice.enter_context(served_home.announced(settings.home, supervisor.mlflow_url))
        supervisor.start_cluster()
        supervisor.start_sweeps()
        serving.start()
        if not settings.ray_address:
            warn_if_torch_is_unfit(settings, say)
        announced, warned = False, set[str]()
        while serving.is_alive() and not stop.wait(0.2):
            if settings.allow_code:
                _warn_of_mingled_code(settings, supervisor.nodes() or [], warned, say)
            if not announced and supervisor.mlflow_has_started and supervisor.nodes() is not None:
                say(f"Ready. API: {address} (docs at /docs)  MLflow: {supervisor.mlflow_url}")
                announced = True
        _drain(service, say)
    finally:
        notice.close()
        service.closing.set()
        server.should_exit = True
        supervisor.stop()
        if serving.is_alive():
            serving.join(5)
