"""What a signal handler may safely do."""

import threading

_WAIT_SECONDS = 0.2


def set_from_handler(event: threading.Event) -> None:
    """`event.set()` would wait forever if the handler has interrupted a holder of its lock.

    So a thread sets it, and the handler waits for that only briefly.
    """
    thread = threading.Thread(target=event.set, daemon=True)
    thread.start()
    thread.join(_WAIT_SECONDS)
