"""Tells a lack of memory from other errors, without importing torch."""

_SIGNS = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")


def out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuDNN and the driver report it as a plain RuntimeError."""
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
