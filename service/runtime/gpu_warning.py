"""Tells the operator, as a node starts, if its torch cannot use its GPUs."""

import threading
from collections.abc import Callable

from depthsweep.service.config.settings import Settings
from depthsweep.trainers.gpu.builds import ask_in_new_process


def warn_if_torch_is_unfit(settings: Settings, say: Callable[[str], None]) -> None:
    """The node starts all the same, since a script's own environment may fit the driver."""

    def check() -> None:
        if why := ask_in_new_process():
            say(f"warning: trainers cannot use this machine's GPUs: {why}.")

    if settings.gpus != 0:
        threading.Thread(target=check, daemon=True).start()
