import subprocess
import sys

WHILE_WAITING = """
import signal, threading
from depthsweep.service.runtime.stopping import handle_stop_signals
stop, hurry = threading.Event(), threading.Event()
handle_stop_signals(stop, hurry)
with stop._cond:  # As `stop.wait` holds it for a moment.
    signal.raise_signal(signal.SIGTERM)
print(stop.wait(60), hurry.is_set())
"""


def test_a_signal_that_interrupts_the_wait_for_it_stops_the_service():
    command = [sys.executable, "-c", WHILE_WAITING]
    assert subprocess.check_output(command, text=True, timeout=120) == "True False\n"
