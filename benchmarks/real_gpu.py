"""Run all that needs a real GPU within eight minutes, and write the results to one file.

It needs torch, numpy and pytest, and no installation: run it from the repository's root.
The tests run first, on all cores. The `gpu` benchmark then has the GPU to itself.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARE_FOR_TESTS = 0.4
GIB_FOR_EACH_PROCESS = 2
_SECONDS_TO_STOP = 10
_PYTEST = [sys.executable, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider"]
_DESCRIBE = """
import platform, torch
assert torch.cuda.is_available(), f"torch {torch.__version__} finds no GPU"
print(f"Python {platform.python_version()}, torch {torch.__version__}")
for gpu in range(torch.cuda.device_count()):
    print(torch.cuda.get_device_properties(gpu))
print("Free GiB:", torch.cuda.mem_get_info()[0] >> 30)
"""


def run(command: Sequence[str], deadline: float) -> tuple[bool, str]:
    """Whether it passed, and what it printed, even if it had to be stopped at the deadline."""
    variables = os.environ | {"PYTHONPATH": str(ROOT / "src"), "PYTHONUNBUFFERED": "1"}
    variables.pop("DEPTHSWEEP_DATA_DIR", None)  # Reading USPS needs h5py, and noise is as fast.
    variables.pop("PYTEST_ADDOPTS", None)  # It could change how the tests are listed.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=variables, stdout=output, stderr=output, start_new_session=True
        )
        note = ""
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            note = "\nStopped, since its time was up."
            process.send_signal(signal.SIGINT)  # pytest then reports on the tests that have run.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        passed = process.wait() == 0 and not note
        output.seek(0)
        return passed, output.read().strip() + note


def run_tests(processes: int, deadline: float) -> tuple[bool, str]:
    files = sorted(ROOT.glob("tests/trainers/**/test_*.py"))
    marked = [str(file) for file in files if "pytest.mark.gpu" in file.read_text()]
    collected, listing = run([*_PYTEST, "--collect-only", "--quiet", *marked], deadline)
    tests = [line for line in listing.splitlines() if line.startswith("tests/") and "::" in line]
    if not (collected and tests):
        return False, listing
    shares = [tests[first::processes] for first in range(min(processes, len(tests)))]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(processes) as threads:
        commands = [
            [*_PYTEST, "-v", "-raP", "--no-header", f"--basetemp={scratch}/{number}", *share]
            for number, share in enumerate(shares)
        ]
        passed, outputs = zip(*threads.map(partial(run, deadline=deadline), commands), strict=True)
    return all(passed), "\n\n".join(outputs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_gpu", description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--minutes", type=float, default=8, help="the most that it takes")
    parser.add_argument("--smoke", action="store_true", help="benchmark at tiny sizes")
    given = parser.parse_args()
    try:
        given.output.write_text("# Results on a GPU\n")
    except OSError as error:
        parser.error(f"cannot write {given.output}: {error.strerror}")
    began, cores = time.monotonic(), len(os.sched_getaffinity(0))
    seconds = 60 * given.minutes - 2 * _SECONDS_TO_STOP

    def report(title: str, passed: bool, text: str) -> bool:
        line = f"{title}: {'passed' if passed else 'FAILED'}, at {time.monotonic() - began:.0f} s"
        with given.output.open("a") as file:
            file.write(f"\n## {line}\n\n````\n{text}\n````\n")
        print(line, flush=True)
        return passed

    if shutil.which("nvidia-smi"):
        report("nvidia-smi", *run(["nvidia-smi"], began + seconds))
    found, machine = run([sys.executable, "-c", _DESCRIBE], began + seconds)
    if not report("Machine", found, machine):
        print(machine, file=sys.stderr)
        return 1
    free_gib = int(machine.rpartition("Free GiB:")[2].split()[0])
    processes = max(1, min(cores, free_gib // GIB_FOR_EACH_PROCESS))
    tested = report("Tests", *run_tests(processes, began + SHARE_FOR_TESTS * seconds))
    options = [f"--cores={cores}", *["--smoke"] * given.smoke]
    benchmark = [sys.executable, "-m", "benchmarks", "gpu", *options]
    measured = report("Benchmark", *run(benchmark, began + seconds))
    print(f"The results are in {given.output}")
    return 0 if tested and measured else 1


if __name__ == "__main__":
    sys.exit(main())
