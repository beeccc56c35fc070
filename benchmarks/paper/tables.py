"""The tables of the reproduction's page, in Markdown."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.paper.recorded import find, load
from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.parameters import values_of
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import summarize

Arm = dict[str, Any]
RESNET: Arm = {"arch": "resnet"}
KEEP, DROP = ({"arch": "sresnet", "p_s": p_s} for p_s in (0.8, 0.2))
ARMS = {"ResNet": RESNET, "S-ResNet, p_s 0.8": KEEP, "S-ResNet, p_s 0.2": DROP}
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
    half = f" ± {summary.ci95[1] - summary.mean:.2f}" if summary.ci95 else ""
    return f"{summary.mean:.2f}{half}"


def beside_the_paper(data: str) -> str:
    resnet, small, shallow, deep = PAPER[data]
    at = partial(find, f"paper-{data}-depth")
    rows = [
        ("ResNet-54", resnet, at(depth=54, **RESNET)),
        (f"S-ResNet-{small}, p_s 0.8", shallow, at(depth=small, **KEEP)),
        (f"S-ResNet-{small}, p_s 0.2", shallow, at(depth=small, **DROP)),
        ("S-ResNet-54, p_s 0.8", deep, at(depth=54, **KEEP)),
        ("S-ResNet-54, p_s 0.2", deep, at(depth=54, **DROP)),
        ("S-ResNet-54, our best recipe", deep, find(f"paper-{data}-best")),
    ]
    return _markdown(
        ["Test error, %", "Paper", "Ours", "Seeds"],
        [(name, paper, _mean(t), len(t.seeds) if t else "") for name, paper, t in rows],
    )


def over(name: str, x: str, arms: dict[str, Arm], metric: str = "test_error") -> str:
    xs = values_of([trial.params for trial in load(name)], x)
    rows = [
        [label, *(_mean(find(name, **arm, **{x: value}), metric) for value in xs)]
        for label, arm in arms.items()
    ]
    return _markdown([f"`{x}`", *map(str, xs)], rows) if xs else "Not measured.\n"


def _differences(pairs: Sequence[tuple[str, Trial | None, Trial | None]], metric: str) -> str:
    rows = []
    for label, a, b in pairs:
        if a is None or b is None:
            rows.append([label, NOT_MEASURED, "", ""])
            continue
        found = compare(a, b, metric, "minimize")
        interval = "{:+.2f} to {:+.2f}".format(*found.ci95) if found.ci95 else "none"
        p = "none" if found.p_value is None else f"{found.p_value:.2g}"
        rows.append([label, f"{found.difference:+.2f}", interval, p])
    what = {"test_error": "Test error", "train_error": "Training error"}[metric]
    return _markdown([f"{what}, in points", "Difference", "95% interval", "p"], rows)


def plain_differences() -> str:
    pairs = [
        (
            f"{title}, {label}: depth 54 minus depth 10",
            *(find(f"paper-plain-{data}", depth=depth, **arm) for depth in (54, 10)),
        )
        for data, title in [("usps", "USPS"), ("coil20", "COIL-20")]
        for label, arm in STARTS.items()
    ]
    return _differences(pairs, "train_error")


def differences(data: str) -> str:
    at, small = partial(find, f"paper-{data}-depth"), PAPER[data][1]
    pairs = [
        (f"At depth 54, {label} minus ResNet", at(depth=54, **arm), at(depth=54, **RESNET))
        for label, arm in ARMS.items()
        if arm is not RESNET
    ]
    pairs += [
        (f"{label}: depth 54 minus depth {small}", at(depth=54, **arm), at(depth=small, **arm))
        for label, arm in ARMS.items()
    ]
    return _differences(pairs, "test_error")


def p_s_differences(data: str) -> str:
    at = partial(find, f"paper-{data}-ps")
    values = values_of([trial.params for trial in load(f"paper-{data}-ps")], "p_s")
    pairs = [(f"p_s 0.8 minus p_s {p_s}", at(p_s=0.8), at(p_s=p_s)) for p_s in values if p_s != 0.8]
    return _differences(pairs, "test_error") if pairs else "Not measured.\n"


TABLES: dict[str, Callable[[], str]] = {
    "plain-usps": partial(over, "paper-plain-usps", "depth", STARTS, "train_error"),
    "plain-coil20": partial(over, "paper-plain-coil20", "depth", STARTS, "train_error"),
    "plain-differences": plain_differences,
}
for _data in PAPER:
    TABLES |= {
        _data: partial(beside_the_paper, _data),
        f"{_data}-differences": partial(differences, _data),
        f"{_data}-ps-differences": partial(p_s_differences, _data),
    }
