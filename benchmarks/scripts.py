"""What a script pays for logging, and how soon a run starts."""

import io
import time
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import depthsweep
from benchmarks import sides
from benchmarks.results import Options, Row, ratios, spread
from depthsweep.service.config.settings import Settings
from depthsweep.service.python_api import runtime
from depthsweep.service.submission import submission
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database

# Its work is counted in processor time, so whatever else takes the core makes it last longer.
SCRIPT = """
import time
import wandb

config = wandb.init().config
for step in range(1, config.steps + 1):
    until = time.thread_time() + config.work
    while time.thread_time() < until:
        pass
    wandb.log({"loss": 1 / step, "lr": 0.1}, step=step)
    wandb.log({"val_loss": 1 / step}, step=step)
"""
_WORK_SECONDS = 0.006


def steps(options: Options) -> list[Row]:
    """The hardest case, in which each step is an epoch as well. One script runs at a time."""
    count, seconds = 200 if options.smoke else 100_000, []
    parameters = {"steps": count, "work": _WORK_SECONDS}
    spec = {"program": "train.py", "metric": "val_loss", "parameters": parameters}
    for _ in range(options.rounds):
        with sides.scratch() as home:
            (home / "train.py").write_text(SCRIPT)
            assert sides.cold(spec, home, options.cores).epochs == count
            db = Database(f"sqlite:///{home / 'ledger.db'}")
            (trial,) = reading.trials(db, reading.sweeps(db)[0][0].id)
            seconds.append(trial.ended_at - trial.started_at)
    work = [count * _WORK_SECONDS] * options.rounds
    measure = f"A script that logs its loss and its goal {count:,} times each, against its own work"
    return [
        Row(
            measure,
            spread(seconds, " s"),
            spread(work, " s"),
            ratios(seconds, work),
            "at most 1.05×",
        )
    ]


def run_folder(options: Options) -> list[Row]:
    """From the start of a job to its script's first report, with no cluster."""
    folders, files = (20, 20) if options.smoke else (1000, 1000)
    with sides.scratch() as home:
        for name in ("small", "large"):
            (home / name).mkdir()
            (home / name / "train.py").write_text("print('val_loss=1')")
        for folder in (home / "large" / "images" / str(number) for number in range(folders)):
            folder.mkdir(parents=True)
            for number in range(files):
                with (folder / f"{number}.jpg").open("wb") as file:
                    file.truncate(50_000)  # The files are sparse, so that any disk holds them.
        (_, small), (planning, large) = (
            _starts(home / name, options.rounds) for name in ("small", "large")
        )
    added = [with_data - without for with_data, without in zip(large, small, strict=True)]
    return [
        Row("What the data adds to a run's start", spread(added, " s"), target="under 1 s"),
        Row("Copying the project at submission", spread([planning], " s")),
    ]


def _starts(project: Path, rounds: int) -> tuple[float, list[float]]:
    spec, began = b"{program: train.py, metric: val_loss}", time.monotonic()
    plan = submission.plan(Settings(home=project.with_name("home")), spec, own_folders=[project])
    planning, seconds = time.monotonic() - began, []
    zipfile.ZipFile(io.BytesIO(plan.code.archive)).extractall(place := project.with_suffix(".copy"))
    context = depthsweep.Context(seeds=(0,), metric="val_loss", log=lambda line: None)
    with chdir(place):
        for _ in range(rounds):
            began = time.monotonic()
            with closing(plan.spec.make_trainer().start({}, context)) as training:
                assert training.train_epoch() == {"val_loss": [1]}
                seconds.append(time.monotonic() - began)
    return planning, seconds


def second_call(options: Options) -> list[Row]:
    """Each call follows the last at once, while that one's report is still being drawn."""
    waits = []
    with sides.scratch() as home:
        try:
            for _ in range(options.rounds + 1):
                began = time.time()
                result = depthsweep.run(
                    lambda _: time.time(), metric={"name": "started", "goal": "minimize"}, home=home
                )
                waits.append(result.dataframe().started[0] - began)
        finally:
            runtime.close()
    return [
        Row("From the first call to its function's first line", spread(waits[:1], " s")),
        Row("The same for each later call", spread(waits[1:], " s"), target="under 2 s"),
    ]
