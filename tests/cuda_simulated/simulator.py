"""Builds the stand-in for the CUDA runtime, and runs a command over it:

    .venv/cuda/bin/python -m tests.cuda_simulated.simulator [--gpus N] COMMAND...

The Python must have a CUDA build of torch. `runtime/simulation.h` says what is simulated.
"""

import argparse
import ctypes
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import distribution, version
from pathlib import Path
from typing import NamedTuple

RUNTIME = Path(__file__).with_name("runtime")
DRIVER = Path(__file__).parents[1] / "support" / "fake_cuda.c"
LIBRARY = "libcuda.so.1"

_CUDA_FUNCTION = re.compile(r"\b(?:cuda|cublas|cudnn|cu)[A-Z]\w+")
_NEEDS_NO_GPU = re.compile(
    r"Error(String|Name)|StatusString|Get(Cudart)?Version|GetProperty|cuFile"
)
_MAKES_DESCRIPTOR = re.compile(r"cudnnCreate\w+Descriptor|cublasLt\w+Create")
_ONLY_DESCRIBES = re.compile(r"cudnn(Set|Destroy)|cublas(Set|Destroy)|cublasLt\w*(Destroy|Set)")


class Event(NamedTuple):
    pid: str
    gpus: str
    """The process's CUDA_VISIBLE_DEVICES."""
    kind: str
    detail: str


def journal(folder):
    """What all processes have done on the GPUs whose folder this is."""
    file = Path(folder, "journal")
    lines = file.read_text().splitlines() if file.exists() else []
    return [Event(*line.split("\t")) for line in lines]


def counts():
    """How often this process has done each thing, such as `replays` or `cudaFree`."""
    read = ctypes.CDLL(LIBRARY).simulation_counts
    read.restype = ctypes.c_char_p
    lines = (line.split("\t") for line in read().decode().splitlines())
    return Counter({event: int(times) for event, times in lines})


def variables(folder, gpus):
    """`folder` takes the journal, and the GPUs' states as tests/support/fake_cuda.c reads them."""
    built = build()
    return {
        "LD_PRELOAD": str(built / LIBRARY),
        "LD_LIBRARY_PATH": str(built),
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        "FAKE_GPUS": str(folder),
        "FAKE_GPU_COUNT": str(gpus),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
    }


def build():
    """The folder of the library. It is built once for each torch and each state of the sources."""
    sources = [*sorted(RUNTIME.iterdir()), DRIVER, Path(__file__)]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = Path(sys.prefix, "simulated-cuda", f"{version('torch')}-{digest[:12]}")
    if (folder / LIBRARY).exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fallbacks.c").write_text(_fallbacks())
    headers = distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")
    options = ["-O2", "-fPIC", "-Wall", "-isystem", headers]
    subprocess.run(["cc", *options, "-c", "fallbacks.c", DRIVER], cwd=folder, check=True)
    inputs = [*RUNTIME.glob("*.cpp"), *folder.glob("*.o")]
    linking = ["-shared", f"-Wl,-soname,{LIBRARY}", "-Wl,-Bsymbolic", "-o", "draft"]
    subprocess.run(["c++", "-std=c++17", *options, *inputs, *linking], cwd=folder, check=True)
    (folder / "libnvidia-ml.so.1").unlink(missing_ok=True)
    (folder / "libnvidia-ml.so.1").symlink_to(LIBRARY)
    (folder / "draft").rename(folder / LIBRARY)
    return folder


def _fallbacks():
    """Weak definitions of all that torch links to, so that no call reaches NVIDIA's libraries."""
    torch = distribution("torch").locate_file("torch/lib")
    libraries = [torch / f"lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python")]
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    lines = ["int simulation_lacks(const char *);"]
    for name in sorted(set(_CUDA_FUNCTION.findall(symbols))):
        if _NEEDS_NO_GPU.search(name):
            continue
        if _MAKES_DESCRIPTOR.match(name):
            definition = "(void **made) { *made = made; return 0; }"
        elif _ONLY_DESCRIBES.match(name):
            definition = "() { return 0; }"
        else:
            definition = f'() {{ return simulation_lacks("{name}"); }}'
        lines.append(f"__attribute__((weak)) int {name}{definition}")
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if not given.command:
        parser.error("give a command to run")
    with tempfile.TemporaryDirectory(prefix="gpus-") as folder:
        return subprocess.call(given.command, env=os.environ | variables(folder, given.gpus))


if __name__ == "__main__":
    sys.exit(main())
