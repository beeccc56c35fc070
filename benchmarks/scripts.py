"""What a script pays for logging, and how soon a Python function's sweep starts."""

import time

import depthsweep
from benchmarks import sides
from benchmarks.results import Options, Row, ratios, spread
from depthsweep.service.python_api import runtime

# Its work is counted in processor time, so whatever else takes the core makes it last longer.
SCRIPT = """
import time
import wandb

config = wandb.init().config
for step in range(1, config.steps + 1):
    until = time.thread_time() + config.work
    while time.thread_time() < until:
        pass
    wandb.log({config.logs: 1 / step, "lr": 0.1}, step=step)
wandb.log({"val_loss": 0.0})
"""
_WORK_SECONDS = 0.006


def steps(options: Options) -> list[Row]:
    """One script at a time, on a machine with one core more for the service."""
    count, rows = 200 if options.smoke else 100_000, []
    for logs, what in (("loss", "a batch's loss"), ("val_loss", "the goal itself")):
        seconds = []
        for _ in range(options.rounds):
            with sides.scratch() as home:
                (home / "train.py").write_text(SCRIPT)
                parameters = {"steps": count, "work": _WORK_SECONDS, "logs": logs}
                spec = {"program": "train.py", "metric": "val_loss", "parameters": parameters}
                seconds.append(sides.cold(spec, home, options.cores).training)
        work = [count * _WORK_SECONDS] * options.rounds
        measure = f"A script that logs {what} {count:,} times, against its own work"
        rows.append(
            Row(
                measure,
                spread(seconds, " s"),
                spread(work, " s"),
                ratios(seconds, work),
                "at most 1.05×",
            )
        )
    return rows


def second_call(options: Options) -> list[Row]:
    """Each call follows the last at once, while that one's report is still being drawn."""
    waits = []
    with sides.scratch() as home:
        try:
            for _ in range(options.rounds + 1):
                began = time.time()
                result = depthsweep.run(lambda _: time.time(), metric="started", home=home)
                waits.append(result.dataframe().started[0] - began)
        finally:
            runtime.close()
    return [
        Row("From the first call to its function's first line", spread(waits[:1], " s")),
        Row("The same for each later call", spread(waits[1:], " s"), target="under 2 s"),
    ]
