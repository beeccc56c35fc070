"""The tables of the reproduction's page, in Markdown."""

import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from benchmarks.paper import claims, image_sampling
from benchmarks.paper.recorded import ABLATION, find, image_count, load, sweep_of
from depthsweep.sweeps.analysis.parameters import values_of
from depthsweep.sweeps.analysis.sentences import plus_minus
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.sweeps.studies.results import finding
from depthsweep.sweeps.studies.variants.study import variants
from depthsweep.sweeps.studies.versus.comparison import versus
from depthsweep.trainers.data.named import NAMED

Arm = dict[str, Any]
RESNET: Arm = {"arch": "resnet"}
KEEP, DROP = ({"arch": "sresnet", "p_s": p_s} for p_s in (0.8, 0.2))
STARTS = {
    "Uniform": {"init": "uniform"},
    "Glorot": {"init": "glorot"},
    "He": {"init": "he", "conv_bn": False},
    "He, batch normalisation": {"conv_bn": True},
}
PAPER = {"usps": (3.34, 20, 3.04, 2.69), "mnist": (0.76, 15, 0.64, 0.52)}
"""Test error of ResNet-54; the small S-ResNet's depth and its test error; S-ResNet-54's."""
NOT_MEASURED = "not measured"
_TUNED = ("optimizer", "block", "eval_shortcuts", "p_s")


def _markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _mean(trial: Trial | None, metric: str = "test_error") -> str:
    if trial is None:
        return NOT_MEASURED
    summary = summarize(trial.metrics[metric])
    half = f" ± {summary.ci95[1] - summary.mean:.2f}" if summary.sd else ""
    return f"{summary.mean:.2f}{half}"


def beside_the_paper(data: str) -> str:
    resnet, small, shallow, deep = PAPER[data]
    at = partial(find, f"paper-{data}-depth")
    rows = [
        ("ResNet-54", resnet, at(depth=54, **RESNET)),
        (f"S-ResNet-{small}, p_s 0.8", shallow, at(depth=small, **KEEP)),
        ("S-ResNet-54, p_s 0.8", deep, at(depth=54, **KEEP)),
        ("S-ResNet-54, p_s 0.2", deep, at(depth=54, **DROP) or find(f"paper-{data}-ps", **DROP)),
        ("S-ResNet-54, our best recipe", deep, find(f"paper-{data}-best")),
    ]
    images = NAMED[data].info.sizes["test"]

    def basis(trial: Trial | None) -> tuple[object, object]:
        return (len(trial.seeds), image_sampling.of_error([trial], images)) if trial else ("", "")

    return _markdown(
        ["Test error, %", "Paper", "Ours", "Seeds", "Test set"],
        [(name, paper, _mean(trial), *basis(trial)) for name, paper, trial in rows],
    )


def of_variants(name: str) -> str:
    """Each variant of an untuned sweep against its first."""
    if not (trials := load(name)):
        return "Not measured.\n"
    baseline, *others = variants(sweep_of(name), trials).variants
    complete = {one.name: trials[one.trials[0]] for one in (baseline, *others) if one.trials}
    images, rows = image_count(name), []
    for one in (baseline, *others):
        trial, gap, of_gap = complete.get(one.name), "", ""
        if trial and one.difference is not None and one.difference_ci95:
            gap = plus_minus(one.difference, one.difference_ci95)
            first = complete[baseline.name]
            seeds = min(len(first.seeds), len(trial.seeds))
            sides = ([_with_first_seeds(side, seeds)] for side in (trial, first))
            of_gap = str(image_sampling.of_difference(*sides, images))
        verdict = ", ".join(filter(None, [one.verdict, one.outcome]))
        of_error = image_sampling.of_error([trial], images) if trial else ""
        rows.append((f"`{one.name}`", _mean(trial), one.n, of_error, gap, of_gap, verdict))
    header = ["Variant", "Test error, %", "Seeds", "Test set", "Difference", "Test set", "Verdict"]
    return _markdown(header, rows)


def of_versus(name: str) -> str:
    """Each network's tuned error, and what its searches chose."""
    trials = load(name)
    images, columns = image_count(name), {}
    for group in versus(sweep_of(name), trials).groups:
        assert group.mean is not None and group.ci95
        winners = [trial for trial in trials if trial.number in group.trials]
        columns[f"`{group.value}`"] = {
            "Test error, %": plus_minus(group.mean, group.ci95),
            "Test set": image_sampling.of_error(winners, images),
            **{f"`{key}`": _chosen(winners, key) for key in _TUNED},
        }
    rows = zip(next(iter(columns.values())), *map(dict.values, columns.values()), strict=True)
    return _markdown(["The searches' winners", *columns], list(rows))


def _chosen(winners: Sequence[Trial], parameter: str) -> str:
    values = [trial.params[parameter] for trial in winners if parameter in trial.params]
    if values and isinstance(values[0], float):
        return f"{min(values):.2f} to {max(values):.2f}, median {median(values):.2f}"
    return ", ".join(f"{count} × `{value}`" for value, count in Counter(values).most_common())


def _with_first_seeds(trial: Trial, count: int) -> Trial:
    """A difference is on the seeds that both sides have."""
    metrics = {name: values[:count] for name, values in trial.metrics.items()}
    return replace(trial, seeds=trial.seeds[:count], metrics=metrics)


def over(name: str, x: str, arms: dict[str, Arm], metric: str = "test_error") -> str:
    if not (xs := values_of([trial.params for trial in load(name)], x)):
        return "Not measured.\n"
    rows = [
        [label, *(_mean(find(name, **arm, **{x: value}), metric) for value in xs)]
        for label, arm in arms.items()
        if find(name, **arm, **{x: xs[0]})
    ]
    return _markdown([f"`{x}`", *map(str, xs)], rows)


def verdicts() -> str:
    usps = claims.of("usps", "paper-usps-versus", PAPER["usps"][1])
    mnist = claims.of("mnist", "paper-mnist-depth", PAPER["mnist"][1])
    rows = [(text, usps[text].verdict(), mnist[text].verdict()) for text in usps]
    return _markdown(["Claim", "USPS", "MNIST"], rows)


def quoted_finding(name: str) -> str:
    if not (trials := load(name)):
        return "Not measured.\n"
    said = finding(sweep_of(name), trials)
    return textwrap.fill(said, 120, initial_indent="> ", subsequent_indent="> ") + "\n"


TABLES: dict[str, Callable[[], str]] = {
    "verdicts": verdicts,
    "usps-versus": partial(of_versus, "paper-usps-versus"),
    "usps-sgd": partial(of_variants, "paper-usps-sgd"),
    "ablation": partial(of_variants, ABLATION),
    **{data: partial(beside_the_paper, data) for data in PAPER},
    **{
        f"plain-{data}": partial(over, f"paper-plain-{data}", "depth", STARTS, "train_error")
        for data in (*PAPER, "coil20")
    },
    **{
        f"{name}-finding": partial(quoted_finding, f"paper-{name}")
        for name in ("usps-versus", "usps-depth", "mnist-depth")
    },
}
