"""Tells the errors after which a process may be unable to use its GPU, without importing torch."""

import re

from depthsweep.trainers.memory import out_of_memory

_SIGNS = re.compile(
    r"CUDA (driver|unknown )?\s?(error|initialization)|CUDA_ERROR_|cudaError|CU(DNN|BLAS)_STATUS_"
    r"|no CUDA (device|GPUs)",
    re.IGNORECASE,
)


def is_cuda_error(error: BaseException) -> bool:
    """Some of these are harmless, but taking one for fatal only costs a new process."""
    return bool(_SIGNS.search(str(error))) and not out_of_memory(error)
