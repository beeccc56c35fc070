"""Whose fault it is when a job raises: the trial's, its node's, or its neighbours'."""

import errno
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.messages import Job
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.gpu.builds import why_torch_is_unfit
from depthsweep.trainers.gpu.errors import is_cuda_error, suggests_unfit_torch
from depthsweep.trainers.interface import UNSOUND, Crashed, Crowded, Failed, Unsound
from depthsweep.trainers.memory import out_of_memory, suggests_full_gpu
from depthsweep.trainers.script.environments.recipe import EnvironmentFailed

CheckGpus = Callable[[bool], list[GpuFault]]
"""Probes the job's GPUs. It is told whether this process may have them open."""


def report_of(
    error: BaseException, job: Job, node: str, scratch: Path | None, check_gpus: CheckGpus
) -> Report:
    if fault := storage_fault(error, node, scratch):
        return Report(state=TrialState.PENDING, fault=fault)
    if isinstance(error, EnvironmentFailed):
        return Report(state=TrialState.PENDING, sweep_failure=str(error))
    if isinstance(error, Unsound):
        return Report(
            state=TrialState.FAILED,
            reason=str(error),
            details={UNSOUND: str(error)},
            sweep_failure=f"trial {job.id.trial}: {error}",
        )
    reason, on_gpu = _describe(error), job.resources.gpus > 0
    broke_cuda = on_gpu and not job.is_script and is_cuda_error(error)
    # A script may say anything, or nothing, of a GPU that has gone.
    if (broke_cuda or (on_gpu and job.is_script)) and (faults := check_gpus(broke_cuda)):
        return Report(state=TrialState.PENDING, gpu_faults=faults, ends_worker=True)
    may_be_unfit = on_gpu and not job.is_script and suggests_unfit_torch(error)
    if may_be_unfit and (why := why_torch_is_unfit()):
        return Report(state=TrialState.PENDING, fault=f"node {node}: {why}")
    if _is_crowded(error, job):
        return Report(state=TrialState.PENDING, needs_more_memory=True)
    if isinstance(error, Crashed) or (broke_cuda and job.packed):
        return Report(state=TrialState.PENDING, crash=reason, ends_worker=True)
    return Report(state=TrialState.FAILED, reason=reason, ends_worker=broke_cuda)


def _is_crowded(error: BaseException, job: Job) -> bool:
    """Whether it may lack memory only because others have it. It is blamed once it is alone."""
    if job.packed:
        return out_of_memory(error)
    lacks_memory = isinstance(error, Crowded) or out_of_memory(error)
    return job.may_have_gpu and (lacks_memory or suggests_full_gpu(repr(error)))


def why_stopped(report: Report) -> str | None:
    """For the job's log."""
    if report.needs_more_memory:
        return "out of memory on a shared GPU, which fewer jobs will share from now on"
    causes = report.reason, report.fault, report.crash, report.sweep_failure
    return next(filter(None, causes), None) or "; ".join(map(str, report.gpu_faults))


def storage_fault(error: BaseException, node: str, scratch: Path | None) -> str | None:
    """Why the sweep must pause, if the error is that files cannot be written or reached."""
    if isinstance(error, StorageError):
        return f"node {node}: {error}"
    if _disk_is_full(error, scratch):
        return f"node {node}: no space is left on its disk for temporary files"
    return None


def _disk_is_full(error: BaseException, scratch: Path | None) -> bool:
    for number in (errno.ENOSPC, errno.EDQUOT) if isinstance(error, OSError) else ():
        # `shutil.copytree` keeps only the text of the errors that it meets.
        if f"[Errno {number}]" in str(error):
            return True
    # Libraries and scripts report a full disk in their own ways, so ask the disk.
    with suppress(OSError):
        return scratch is not None and shutil.disk_usage(scratch).free < 2**20
    return False


def _describe(error: BaseException) -> str:
    if isinstance(error, Failed):
        return str(error)
    text = first_line(error)
    if out_of_memory(error) or "can't allocate memory" in text:
        return f"out of memory: {text}" if text else "out of memory"
    return f"{type(error).__name__}: {text}"
