"""Fails when a private name of Ray that we use changes, or another module starts to use one."""

import ast
import inspect
from pathlib import Path

import ray
from ray._private import node, ray_constants, services
from ray._private.parameter import RayParams

import depthsweep
from depthsweep.sweeps.tune import ray_internals

SOURCE = Path(depthsweep.__file__).parent
PUBLIC_MODULES = {
    "ray",
    "ray.exceptions",
    "ray.tune.schedulers",
    "ray.tune.search",
    "ray.util.scheduling_strategies",
}


def takes(function, *names):
    return set(names) <= set(inspect.signature(function).parameters)


def test_a_node_is_started_with_the_names_that_we_give():
    assert takes(node.Node, "ray_params", "head", "shutdown_at_exit")
    assert takes(RayParams, "node_ip_address", "num_cpus", "num_gpus", "temp_dir", "labels")
    assert takes(RayParams, "include_log_monitor", "include_dashboard", "no_monitor")
    assert takes(RayParams, "raylet_socket_name", "plasma_store_socket_name")
    assert takes(RayParams, "gcs_address", "gcs_server_port", "setup_worker_path")
    assert takes(ray_internals.ensure_token_if_auth_enabled, "create_token_if_missing")
    assert '"_temp_dir"' in inspect.getsource(ray.init)


def test_the_method_that_we_override_is_the_one_that_starts_the_dashboard():
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert inspect.getsource(node.Node).count("services.start_api_server(") == 1


def test_the_agent_that_we_leave_out_is_started_as_we_expect():
    source = inspect.getsource(services.start_raylet)
    assert ray_internals._AGENT_OPTION in source and " start_ray_process(" in source
    assert "utils.get_dashboard_dependency_error()" in source
    assert "self.start_raylet(" in inspect.getsource(node.Node.start_ray_processes)
    assert takes(RayParams, "_system_config") and callable(node.Node.get_session_dir_path)


def test_a_node_is_watched_and_ended_with_the_names_that_we_use():
    assert takes(node.Node.kill_all_processes, "check_alive", "allow_graceful")
    assert {"dead_processes", "get_gcs_client", "gcs_address", "node_id"} <= set(dir(node.Node))
    assert callable(node.Node.is_head)
    kinds = (ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET)
    assert kinds == ray_internals._VITAL
    fields = {field.name for field in ray_internals.GcsNodeInfo.DESCRIPTOR.fields}
    assert {"is_head_node", "labels", "resources_total", "node_manager_hostname"} <= fields


def test_drains_and_faulty_gpus_are_read_with_the_names_that_we_use():
    calls = {"drain_node", "get_draining_nodes", "async_get_all_actor_info"}
    assert calls <= set(dir(ray._raylet.InnerGcsClient))
    assert "worker.gcs_client = " in inspect.getsource(ray._private.worker.connect)


def reaches_into_ray(tree):
    for part in ast.walk(tree):
        if isinstance(part, ast.ImportFrom) and (part.module or "").split(".")[0] == "ray":
            if part.module not in PUBLIC_MODULES or any(n.name[0] == "_" for n in part.names):
                return True
        elif isinstance(part, ast.Attribute):
            root, *rest = ast.unparse(part).split(".")
            private = any(name.startswith("_") and not name.endswith("__") for name in rest)
            if root in ("ray", "tune", "tune_controller", "trial") and private:
                return True
    return False


def test_no_other_module_reaches_into_ray():
    files = [path for top in ("service", "sweeps") for path in (SOURCE / top).rglob("*.py")]
    users = [path.name for path in files if reaches_into_ray(ast.parse(path.read_text()))]
    assert users == ["ray_internals.py"]
