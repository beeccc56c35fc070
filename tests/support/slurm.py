"""A real Slurm with a login node and two compute nodes, all on this machine.

Each is a set of namespaces: a name, a network address and process ids of its own. Each mounts the
shared folder through a FUSE process of its own. So, as on NFS at its worst, the nodes share neither
file locks nor the memory of mapped files.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.stack import TOY, environment, eventually

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "bindfs", "ip", "nsenter", "setpriv")
ADDRESSES = {"login": "192.0.2.1", "node1": "192.0.2.11", "node2": "192.0.2.12"}
NODES = ("node1", "node2")
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_CONFIG = """\
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={root}/munge/socket,cred_expire=5
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=60
KillWait=20
ReturnToService=2
NodeName=node[1-2] CPUs=4
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=graceful Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def why_it_cannot_start():
    if os.geteuid() or not Path("/dev/fuse").exists():
        return "needs root and FUSE"
    missing = [name for name in PROGRAMS if not shutil.which(name, path=PATH)]
    return f"needs {', '.join(missing)}" if missing else None


class Slurm:
    def __init__(self, root):
        self.root, self.shared, self.disk = root, root / "shared", root / "disk"
        """The nodes see `disk` as `shared`."""
        self.env = environment() | {"SLURM_CONF": str(root / "slurm.conf"), "PATH": PATH}
        self._hosts, self._cleanup = {}, ExitStack()

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.callback(self._cleanup.close)
            self._start()
            cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start(self):
        root = self.root
        for folder in (self.shared, self.disk, root / "state", root / "munge"):
            folder.mkdir()
        (root / "slurm.conf").write_text(_CONFIG.format(root=root))
        lines = [f"{ip} {name}\n" for name, ip in ({"localhost": "127.0.0.1"} | ADDRESSES).items()]
        (root / "hosts").write_text("".join(lines))
        (key := root / "munge" / "key").touch(mode=0o600)
        key.write_bytes(os.urandom(128))
        for host in ADDRESSES:
            self._start_host(host)
        self._connect_hosts()
        files = ("socket", "key-file", "pid-file", "seed-file", "log-file")
        places = [f"--{name}={root}/munge/{name.removesuffix('-file')}" for name in files]
        self.run("munged", "--force", *places)
        self.run("slurmctld", "-c")
        for node in NODES:
            self.run("slurmd", on=node)
        idle = ["sinfo", "--noheader", "--partition=normal", "--states=idle", "--format=%D"]
        eventually(lambda: self.run(*idle, check=False).stdout.strip() == "2", "two idle nodes")

    def _start_host(self, host):
        """All of a host's processes and mounts end with its first process, which reaps orphans."""
        apart = ["--net", "--uts", "--mount-proc", "--pid", "--kill-child"]
        first = [sys.executable, "-Sc", _FIRST_PROCESS]
        holder = subprocess.Popen(["unshare", *apart, *first], stdin=subprocess.PIPE)
        self._cleanup.callback(holder.communicate)
        self._hosts[host] = eventually(psutil.Process(holder.pid).children, host)[0].pid
        eventually(lambda: "-Sc" in (psutil.Process(self._hosts[host]).cmdline()[1:2]), host)
        self.run("hostname", host, on=host)
        self.run("mount", "--bind", self.root / "hosts", "/etc/hosts", on=host)
        fresh = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
        self.run("bindfs", "-o", fresh, self.disk, self.shared, on=host)

    def _connect_hosts(self):
        def ip(host, command):
            network = f"--net=/proc/{self._hosts[host]}/ns/net"
            subprocess.run(["nsenter", network, "ip", *command.split()], check=True, env=self.env)

        ip("login", "link add eth0 type bridge")
        for node in NODES:
            ip("login", f"link add {node} type veth peer name eth0 netns {self._hosts[node]}")
            ip("login", f"link set {node} master eth0 up")
        for host, address in ADDRESSES.items():
            ip(host, f"address add {address}/24 dev eth0")
            ip(host, "link set eth0 up")
            ip(host, "link set lo up")

    def command(self, *arguments, on="login", user=None, folder="/"):
        inside = ["nsenter", f"--target={self._hosts[on]}", "--net", "--uts", "--mount", "--pid"]
        as_user = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"]
        return [*inside, *(as_user if user else []), "env", "-C", folder, *map(str, arguments)]

    def run(self, *arguments, check=True, variables=None, **where):
        done = subprocess.run(
            self.command(*arguments, **where),
            env=self.env | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert not (check and done.returncode), f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def job(self, job, field):
        asked = ["--noheader", "--states=all", f"--jobs={job}", f"--Format={field}:60"]
        return self.run("squeue", *asked).stdout.strip()

    def wait_until_empty(self):
        eventually(lambda: not self.run("squeue", "--noheader").stdout, "an empty queue", 300)

    def processes(self, host):
        namespace = Path(f"/proc/{self._hosts[host]}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter():
            try:
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace:
                    found.append((process, " ".join(process.cmdline())))
            except (OSError, psutil.Error):
                continue
        return found


_FIRST_PROCESS = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdin.read()"
)


class Account:
    """Someone's project folder on the shared disk, and their commands on the login node."""

    def __init__(self, slurm, name, user=None):
        self.slurm, self.user = slurm, user
        self.folder, self.disk = slurm.shared / name, slurm.disk / name
        self.disk.mkdir()
        self.variables = {"HOME": str(self.folder), "DEPTHSWEEP_CHECKPOINT_SECONDS": "2"}
        self.python = sys.executable
        if user:
            shutil.chown(self.disk, user)
            # The tests' own Python may be in a folder that other users cannot enter.
            self.python = f"/usr/bin/python3.{sys.version_info.minor}"
            packages = [at for at in sys.path if at.endswith(("site-packages", "/src"))]
            self.variables["PYTHONPATH"] = os.pathsep.join([str(TOY), *packages])

    def command(self, *arguments, on="login"):
        where = {"on": on, "user": self.user, "folder": self.folder}
        return self.slurm.command(self.python, "-m", "depthsweep", *arguments, **where)

    def __call__(self, *arguments, check=True, on="login", **variables):
        where = {"on": on, "user": self.user, "folder": self.folder, "check": check}
        command = [self.python, "-m", "depthsweep", *arguments]
        return self.slurm.run(*command, variables=self.variables | variables, **where)

    def json(self, *arguments, **variables):
        return json.loads(self(*arguments, "--json", **variables).stdout)

    def job_of(self, sweep_id):
        record = self.disk / "depthsweep-home" / "slurm" / sweep_id / "job.json"
        return json.loads(record.read_text())["job"]

    def log(self, sweep_id):
        log = self.disk / "depthsweep-home" / "logs" / f"slurm-{sweep_id}.log"
        return log.read_text() if log.exists() else ""
