"""What uv or conda said while they built a sweep's environment, apart from the jobs' logs."""

from pathlib import PurePosixPath

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver.job_log import JobLog
from depthsweep.sweeps.storage.files import Storage

_FOLDER = "build-logs"
_MOST_BUILDS = 20


class BuildLog:
    """Few jobs build anything, so the storage is not touched before the first line."""

    def __init__(self, storage: Storage, job: JobId) -> None:
        self._storage, self._job = storage, job
        self._log: JobLog | None = None

    def write(self, line: str) -> None:
        self._log = self._log or JobLog(self._storage, self._job, _FOLDER)
        self._log.write(line)

    def flush(self) -> None:
        if self._log:
            self._log.flush()


def read_build_logs(storage: Storage) -> bytes:
    """Each node builds for itself, so there may be several. These are the latest trials'."""
    paths = (PurePosixPath(name) for name in storage.names(_FOLDER))
    jobs = sorted(JobId.of_stem(path.stem) for path in paths if path.suffix == ".txt")
    parts = []
    for job in jobs[-_MOST_BUILDS:]:
        if len(jobs) > 1:
            parts.append(b"==> for trial %d, replicate %d <==\n" % job)
        parts.append(storage.read(f"{_FOLDER}/{job.stem}.txt") or b"")
    return b"".join(parts)
