"""An OS user with no rights of its own, which one sweep or one build runs as.

The worker may read and write any file. So it never follows a path that this user can change.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from depthsweep.trainers.interface import Failed

SYSTEM_PATH = {"PATH": "/usr/bin:/bin"}
_OPEN_TO_ALL = ("/tmp", "/var/tmp", "/dev/shm", "/run/lock")


@dataclass(frozen=True)
class OsUser:
    uid: int
    """Also its group's id."""
    other_group: int | None = None

    def command(self, words: Sequence[str]) -> list[str]:
        """Start it with `SYSTEM_PATH` alone: variables act on it while it still has our rights."""
        groups = f"--groups={self.other_group}" if self.other_group else "--clear-groups"
        ids = f"--reuid={self.uid}", f"--regid={self.uid}", groups
        no_rights = "--inh-caps=-all", "--ambient-caps=-all", "--no-new-privs"
        return ["setpriv", *ids, *no_rights, "--", *words]

    def take(self, folder: Path) -> None:
        """From the inside out, so that it can change nothing that is yet to be visited."""
        for at, _, files in os.walk(folder, topdown=False):
            for path in (*(Path(at, name) for name in files), Path(at)):
                os.lchown(path, self.uid, self.uid)

    def copy_out(
        self,
        source: Path,
        target: Path,
        leave_out: Container[Path],
        most_bytes: int,
        log: Callable[[str], None],
        names: Collection[str] = (".",),
    ) -> None:
        """Reads as this user, so that a link gives nothing which it could not have read itself."""
        words = ["tar", "--create", "--format=posix", "--dereference", "--hard-dereference"]
        words += ["--ignore-failed-read", f"--directory={source}", "--null", "--files-from=-"]
        command = self.command(words)
        with tempfile.TemporaryFile() as said, tempfile.TemporaryFile() as wanted:
            wanted.write(b"".join(os.fsencode(name) + b"\0" for name in names))
            wanted.seek(0)
            pipes = {"stdin": wanted, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, env=SYSTEM_PATH, cwd="/", stderr=said, **pipes) as tar:  # type: ignore[call-overload]
                try:
                    with tarfile.open(fileobj=tar.stdout, mode="r|") as archive:
                        _extract(archive, source, target, leave_out, most_bytes)
                except tarfile.TarError as error:
                    raise Failed(f"the script's {source.name} folder cannot be read") from error
                finally:
                    tar.kill()
                    said.seek(0)
                    for line in said.read(4096).decode(errors="replace").splitlines():
                        log(line)

    def stray_files(self) -> list[Path]:
        """What it has left in the folders that anyone may write to."""
        found = []
        for path in (path for folder in _OPEN_TO_ALL for path in Path(folder).glob("*")):
            with suppress(OSError):
                found += [path] * (path.lstat().st_uid == self.uid)
        return found

    def evict(self) -> None:
        """So that nothing of it is left for the next to get its id."""
        import psutil

        while running := [
            process
            for process in psutil.process_iter(["uids", "status"])
            if self.uid in (process.info["uids"] or ())
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]:
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        for path in self.stray_files():
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def _extract(
    archive: tarfile.TarFile, source: Path, target: Path, leave_out: Container[Path], room: int
) -> None:
    """Only plain files and folders, with none of their owners or modes."""
    for member in archive:
        path, room = target / member.name, room - member.size - tarfile.BLOCKSIZE
        if room < 0:
            raise Failed(
                f"with what it links to, {source.name} is larger than a trial's disk limit"
            )
        if ".." in Path(member.name).parts or not path.is_relative_to(target):
            raise tarfile.TarError(member.name)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif member.isreg() and source / member.name not in leave_out:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(archive.extractfile(member), file)  # type: ignore[arg-type]
            os.utime(path, (member.mtime, member.mtime))
