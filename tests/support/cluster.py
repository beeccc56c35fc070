"""A service that is attached to a head and to workers, each started as an operator would."""

import subprocess

import psutil

from tests.support.stack import COMMAND, Stack, eventually, free_port


class Cluster(Stack):
    def __init__(self, home, **settings):
        self.address = f"127.0.0.1:{free_port()}"
        super().__init__(home, ray_address=self.address, **{"checkpoint_seconds": 0} | settings)
        self.env.pop("CUDA_VISIBLE_DEVICES", None)
        self.env["RAY_AUTH_TOKEN"] = "ray-secret-4711"

    def start_role(self, name, *arguments, within=(), **variables):
        with self.log.open("ab") as log:
            command = [*within, *COMMAND, *map(str, arguments)]
            env = self.env | variables
            self.roles[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def stop_role(self, name):
        role = self.roles.pop(name)
        role.terminate()
        return role.wait(120)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)
        for name in reversed(list(self.roles)):
            self.stop_role(name)
        super().stop()

    def wait_for_gpus(self, count):
        eventually(lambda: sum(n.gpus for n in self.client.cluster().nodes) == count, "the nodes")

    def node_of(self, trial):
        """Both nodes have this machine's name, so it is the trial's process that tells."""
        return self.node_of_process(trial.details["pid"])

    def node_of_process(self, pid):
        parents = {process.pid for process in psutil.Process(pid).parents()}
        return next(name for name, role in self.roles.items() if role.pid in parents)

    def running(self, sweep_id, count, past_epoch=0, timeout=180):
        def trials():
            found = self.client.trials(sweep_id, ["running"])
            found = [trial for trial in found if trial.epochs_done > past_epoch]
            return len(found) == count and found

        try:
            return eventually(trials, f"{count} trials to run", timeout)
        except AssertionError as error:
            error.add_note(f"{self.client.sweep(sweep_id)}\n{self.client.cluster()}")
            raise
