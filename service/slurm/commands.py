"""Slurm's own commands: submitting, watching, requeuing and cancelling a job."""

import math
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from depthsweep.sweeps.domain.errors import BadInput, Mistake, Unavailable

_OVER = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REVOKED"),
}
_REFUSED_OPTIONS = {
    r"--array(=.*)?|-a.*": "one job runs all of the sweep's trials; give it more --nodes",
    r"--wrap(=.*)?": "depthsweep gives the job its command",
    r"--export(=.*)?": "the job needs this shell's variables",
    r"--no-requeue": "the job requeues itself at its time limit",
    r"--wait|-W|--test-only": "the command submits the job and returns",
}
_COLUMNS = "State:30,RestartCnt:12,TimeLeft:20,PreemptTime:30,Reason:200"
_ANSWER_SECONDS = 120
# A user's own filters could hide a running job, which would then be taken for ended. And a job that
# is submitted from within another would inherit that one's shape.
_LEFT_OUT = re.compile(r"(SQUEUE|SCANCEL)_\w+|SLURM_(?!(CONF|CONF_SERVER|JWT|CLUSTERS)$)\w+")


@dataclass(frozen=True)
class Job:
    id: str
    cluster: str | None = None
    """If it was submitted with `--clusters`."""
    origin: str | None = None
    """Otherwise, the cluster on which its id has meaning."""

    @property
    def where(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    state: str
    restarts: int = 0
    seconds_left: float = math.inf
    is_preempted: bool = False
    reason: str | None = None
    """Why it is pending."""

    @property
    def is_over(self) -> bool:
        return self.state in _OVER or self.state == FORGOTTEN

    def has_ended_run(self, restarts: int) -> bool:
        """Whether no process is left of the run that followed this many restarts."""
        return self.is_over or (self.restarts > restarts and self.state != "COMPLETING")


FORGOTTEN = "FORGOTTEN"
"""Slurm drops a job from its queue a few minutes after its end."""
_recent: dict[Job, tuple[float, JobStatus]] = {}


def parse_options(text: str) -> list[str]:
    """The user's options for `sbatch`. Raises `BadInput` if this machine cannot submit them."""
    try:
        options = shlex.split(text)
    except ValueError as error:
        raise BadInput(Mistake("--slurm", str(error).lower())) from None
    for option in options:
        for pattern, why in _REFUSED_OPTIONS.items():
            if re.fullmatch(pattern, option, re.DOTALL):
                name = option.partition("=")[0]
                raise BadInput(Mistake("--slurm", f"{name} cannot be used, since {why}"))
    if not shutil.which("sbatch"):
        raise BadInput(Mistake("--slurm", "sbatch is not on the PATH; run this on a login node"))
    return options


def submit(
    command: Sequence[str], options: Sequence[str], *, name: str, log: Path, folder: Path
) -> Job:
    """`options` are the user's, and win over our defaults."""
    # With no time, the signal comes only on preemption, and only where the cluster sends it.
    defaults = [f"--job-name={name}", f"--output={str(log).replace('%', '%%')}"]
    defaults += ["--open-mode=append", "--signal=B:USR1@0"]
    fixed = ["--parsable", "--requeue", "--export=ALL", f"--wrap=exec {shlex.join(command)}"]
    answer = _call(["sbatch", *defaults, *options, *fixed], folder)
    if answer.returncode:
        raise BadInput(Mistake("--slurm", f"Slurm refused the job: {_cause(answer)}"))
    if not (found := re.search(r"^(\d+)(?:;(\S+))?$", answer.stdout, re.MULTILINE)):
        raise Unavailable(f"sbatch gave no job's id, but {answer.stdout.strip()!r}")
    return Job(found[1], found[2])


def status(job: Job, *, max_age: float = 0.0) -> JobStatus:
    """Raises `Unavailable` unless Slurm answers. `max_age` spares it the questions of a loop."""
    _check_cluster(job)
    asked_at, known = _recent.get(job, (0.0, None))
    if known and not known.is_over and time.monotonic() - asked_at < max_age:
        return known
    which = ["--all", "--states=all", f"--jobs={job.id}", *job.where]
    answer = _call(["squeue", "--noheader", *which, f"--Format={_COLUMNS}"])
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise Unavailable(f"cannot ask Slurm about job {job.id}: {_cause(answer)}")
    found = parse_status(answer.stdout)
    _recent[job] = time.monotonic(), found
    return found


@cache
def this_cluster() -> str:
    """The name of the cluster that Slurm's commands ask on this machine."""
    answer = _call(["scontrol", "show", "config"])
    if not (found := re.search(r"^ClusterName\s*=\s*(\S+)", answer.stdout, re.MULTILINE)):
        raise Unavailable(f"cannot ask Slurm for its cluster's name: {_cause(answer)}")
    return found[1]


def _check_cluster(job: Job) -> None:
    """Another cluster that shares the home has no job with that id, or a different one."""
    if job.origin and not job.cluster and job.origin.lower() != this_cluster().lower():
        raise Unavailable(
            f"Slurm job {job.id} is on the cluster {job.origin}, "
            f"and cannot be asked about from {this_cluster()}"
        )


def parse_status(text: str) -> JobStatus:
    lines = [line for line in text.splitlines() if line.strip() and "CLUSTER:" not in line]
    if not lines:
        return JobStatus(state=FORGOTTEN)
    if not (found := re.fullmatch(r"(\w+) +(\d+) +(\S+) +(\S+) *(.*?) *", lines[0])):
        raise Unavailable(f"cannot read squeue's answer: {lines[0].strip()!r}")
    state, restarts, left, preempted_at, reason = found.groups()
    return JobStatus(
        state=state,
        restarts=int(restarts),
        seconds_left=_seconds(left),
        is_preempted=preempted_at[0].isdigit(),
        reason=None if reason in ("", "None") else reason,
    )


def _seconds(left: str) -> float:
    if found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", left):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return 0 if left == "INVALID" else math.inf  # That is how it writes a time below zero.


def requeue(job: Job) -> None:
    """For the job itself."""
    if (answer := _call(["scontrol", "requeue", job.id])).returncode:
        raise Unavailable(f"Slurm does not requeue job {job.id}: {_cause(answer)}")


def cancel_if_pending(job: Job) -> None:
    _check_cluster(job)
    _call(["scancel", "--state=PENDING", *job.where, job.id])


def node_addresses(nodes: str) -> dict[str, str]:
    """By name, for a list of nodes as Slurm writes it."""
    if (answer := _call(["scontrol", "--oneliner", "show", "node", nodes])).returncode:
        raise Unavailable(f"cannot ask Slurm for the nodes' addresses: {_cause(answer)}")
    return dict(re.findall(r"^NodeName=(\S+) .*?\bNodeAddr=(\S+)", answer.stdout, re.MULTILINE))


def _call(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    variables = {name: value for name, value in os.environ.items() if not _LEFT_OUT.fullmatch(name)}
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=variables | {"SLURM_TIME_FORMAT": "standard"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise Unavailable(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s") from error


def _cause(answer: subprocess.CompletedProcess[str]) -> str:
    lines = (re.sub(r"^\w+: (error: )?", "", line) for line in answer.stderr.splitlines())
    return "; ".join(filter(None, lines)) or f"it ended with status {answer.returncode}"
