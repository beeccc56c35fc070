"""Tells a lack of memory from other errors, without importing torch."""

import re

_SIGNS = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
_SIGNS_IN_TEXT = (
    *(sign.lower() for sign in _SIGNS),
    *("out_of_memory", "outofmemory", "cudaerrormemoryallocation"),
    *("resource_exhausted", "resourceexhaustederror", "oom when allocating"),  # JAX and TensorFlow
    # cuBLAS and cuDNN say no more than this when they find no room for their own state.
    *("_status_not_initialized", "cudnn_status_internal_error"),
    *("unable to find a valid cudnn algorithm", "unable to find an engine"),
)
# A script that catches the error may say so in any words, and to miss that would spoil its result.
# So we list the ways of only mentioning the error, not the ways of reporting it.
_MENTION = re.compile(
    r"""\b(if|when|unless|in\ case|avoids?|prevents?|may|might|could|can|risks?)\s+
        ((you|you're|your|it|the|an?|of|to|is|are|gpus?|cuda|model|training|cause|lead|result|in
          |(run|get|see|hit|go|encounter)(s|es|ing|ning|ting)?)\s+){0,6}
        ["'`]?(cuda\ )?out\ of\ memory
    | ^\ +(-\w,\ )?--\w.*out\ of\ memory  # An option in a help text.
    | out_of_memory["']?\ ?[=:]\ ?(true|false|none)\b  # A setting.
    """,
    re.VERBOSE | re.MULTILINE,
)


def out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuDNN and the driver report it as a plain RuntimeError."""
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)


def suggests_full_gpu(text: str) -> bool:
    """Errs towards yes, so use it only where a wrong guess blames nobody."""
    text = _MENTION.sub("", text.lower())
    return any(sign in text for sign in _SIGNS_IN_TEXT)
