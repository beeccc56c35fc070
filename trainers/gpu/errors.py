"""Tells the errors after which a process may be unable to use its GPU, without importing torch."""

import re

from depthsweep.trainers.memory import out_of_memory

_SIGNS = re.compile(
    r"CUDA (driver|unknown )?\s?(error|initialization)|CUDA_ERROR_|cudaError|CU(DNN|BLAS)_STATUS_"
    r"|no CUDA (device|GPUs)",
    re.IGNORECASE,
)
_UNFIT_SIGNS = re.compile(
    "no CUDA device|driver on your system is too old|not compiled with CUDA|no kernel image"
)


def suggests_unfit_torch(error: BaseException) -> bool:
    """Whether torch's build may not fit the driver or the GPU. `builds.py` tells for certain."""
    return bool(_UNFIT_SIGNS.search(str(error)))


def is_cuda_error(error: BaseException) -> bool:
    """Some of these are harmless, but taking one for fatal only costs a new process."""
    return bool(_SIGNS.search(str(error))) and not out_of_memory(error)
