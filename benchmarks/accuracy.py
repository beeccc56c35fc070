"""Whether the speed costs accuracy: our loop's test error against the textbook loop's."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace

import torch

from benchmarks import stand_in, textbook
from benchmarks.results import Options, Row
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.sresnet import SResNetTrainer


def against_textbook(options: Options) -> list[Row]:
    """A round is a seed. Both sides train on the whole training set, with the defaults."""
    name, depth, epochs = ("digits", 8, 1) if options.smoke else ("usps", 54, 10)
    data = stand_in.load(name)
    if data.info.name != name and not options.smoke:
        return [Row("Test error", f"not measured: DEPTHSWEEP_DATA_DIR has no {name}")]
    data = replace(data, val=data.test)  # Only the last epoch is read, and nothing is chosen.
    params = SResNetTrainer().resolve({"depth": depth, "epochs": epochs}, data.info)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.cores, spawn, torch.set_num_threads, (1,)) as pool:
        sides = [
            [pool.submit(side, params, data, seed) for seed in range(options.rounds)]
            for side in (_ours, _textbook)
        ]
        ours, theirs = ([run.result() for run in runs] for runs in sides)
    measure = f"Test error on {data.info.name}, depth {depth}, {epochs} epochs, in percent"
    return [Row(measure, _interval(ours), _interval(theirs), target="no worse")]


def _ours(params: Params, data: Dataset, seed: int) -> float:
    with closing(SResNetTrainer().start(params, Context(seeds=(seed,), data=data))) as training:
        return list(iter(training.train_epoch, None))[-1]["val_error"][0]


def _textbook(params: Params, data: Dataset, seed: int) -> float:
    return list(textbook.train(params, data, seed))[-1]["val_error"]


def _interval(errors: list[float]) -> str:
    summary = summarize(errors)
    half = "" if summary.ci95 is None else f" ± {summary.ci95[1] - summary.mean:.2f}"
    return f"{summary.mean:.2f}{half} ({', '.join(f'{error:.2f}' for error in errors)})"
