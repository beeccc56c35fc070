"""The settings under which Ray contacts nothing but its own nodes. Imports no Ray."""

import os
import re
import site
from pathlib import Path

USER_HOME = "DEPTHSWEEP_USER_HOME"
_WEEK_SECONDS = 7 * 86_400
# These timeouts of Ray's count frozen time, and one that runs out ends workers or drivers. They are
# there for a broken network. On one machine a process that dies closes its sockets, and our own
# watchdogs find one that hangs. Ray's health checks stay: a freeze fails one, and it takes five.
_NO_NETWORK_TIMEOUTS = {
    "RAY_grpc_keepalive_timeout_ms": str(_WEEK_SECONDS * 1000),
    "RAY_grpc_client_keepalive_timeout_ms": str(_WEEK_SECONDS * 1000),
    "RAY_subscriber_timeout_ms": str(_WEEK_SECONDS * 1000),
    "RAY_gcs_server_request_timeout_seconds": str(_WEEK_SECONDS),
}


def split_address(address: str) -> tuple[str, int]:
    """Raises `ValueError` unless it is HOST:PORT."""
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", address, re.ASCII)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError(f"{address!r} is not a Ray head's HOST:PORT, such as gpu-box:6379")
    return found[1].strip("[]"), int(found[2])


def is_local(address: str) -> bool:
    return split_address(address)[0] in ("localhost", "127.0.0.1", "::1")


def ray_environment(token_file: Path | None, *, single_node: bool) -> dict[str, str]:
    """Variables for every process that imports Ray. They must be set before the import."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        # Despite its name, this is what gives a lone node the address 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if single_node else "1",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
        # Tune's workers have a runtime environment, so those started ahead would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Or a script's code, and all that it wrote beside it, would outlast its sweep.
        "RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB": "0",
        "SPT_NOENV": "1",  # Or Ray's process titles overwrite the mark by which orphans are found.
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    }
    if single_node:
        variables |= _NO_NETWORK_TIMEOUTS
    if token_file is not None:
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token_file)}
    return variables


def head_environment(folder: Path) -> dict[str, str]:
    """Further variables for a head node.

    It asks cloud metadata addresses where it runs, unless a file in its home folder says so. It
    gets a home of its own for that, and trials get the user's back.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {"HOME": str(folder), USER_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def restore_home() -> None:
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
