"""The tables of the reproduction's page, in Markdown."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.paper import claims
from benchmarks.paper.recorded import find, load, sweep_of
from depthsweep.sweeps.analysis.parameters import values_of
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.sweeps.studies.results import finding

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
    return _markdown(
        ["Test error, %", "Paper", "Ours", "Seeds"],
        [(name, paper, _mean(t), len(t.seeds) if t else "") for name, paper, t in rows],
    )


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
    **{data: partial(beside_the_paper, data) for data in PAPER},
    **{
        f"plain-{data}": partial(over, f"paper-plain-{data}", "depth", STARTS, "train_error")
        for data in (*PAPER, "coil20")
    },
    **{
        f"{name}-finding": partial(quoted_finding, f"paper-{name}")
        for name in ("usps-versus", "usps-depth", "usps-ps", "mnist-depth", "mnist-ps")
    },
}
