"""A sweep's curves as files and as stepped metrics, the two forms that MLflow can show."""

import io
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, count
from typing import Any

from depthsweep.sweeps.analysis.curves import ALL_TRIALS, Curve, curve_axes, default_curves
from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.analysis.parameters import distinct
from depthsweep.sweeps.analysis.scope import TEST_ERROR, chosen
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.report.exports import Results, curve_view
from depthsweep.sweeps.spec.values import identity, is_number
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.results import with_model


def curve_files(
    sweep: Sweep,
    trials: Sequence[Trial],
    preferred_axes: Sequence[str],
    epochs: Sequence[Epoch] = (),
) -> dict[str, bytes]:
    """A PNG and a CSV file for each curve, by relative path: `curves/error_vs_depth.png`."""
    files = {}
    for stem, one in named_curves(sweep, trials, preferred_axes).items():
        view = curve_view(with_model(one, sweep, trials, epochs))
        files[f"curves/{stem}.png"] = view.figures(["png"], sweep.name, dpi=200)["png"]
        files[f"curves/{stem}.csv"] = view.table.csv()
    return files


def overview(files: Mapping[str, bytes]) -> bytes | None:
    """The first curves of `curve_files` in one picture, since MLflow shows a file at a time."""
    from PIL import Image

    drawn = [io.BytesIO(one) for name, one in files.items() if name.endswith(".png")]
    if not (pictures := [Image.open(one).convert("RGB").reduce(2) for one in drawn[:4]]):
        return None
    tops = [0, *accumulate(picture.height for picture in pictures)]
    sheet = Image.new("RGB", (pictures[0].width, tops[-1]), "white")
    for picture, top in zip(pictures, tops, strict=False):
        sheet.paste(picture, (0, top))
    sheet.save(content := io.BytesIO(), "png")
    return content.getvalue()


def curve_metrics(
    sweep: Sweep, trials: Sequence[Trial], preferred_axes: Sequence[str]
) -> list[tuple[str, int, float]]:
    """The curves as (key, step, value), with a key for each series and baseline.

    The step is x on an axis of integers, else round(1000·x). An axis whose values do not give
    different steps is left out. A search gives only its best trials, as a step has one value.
    """
    metrics = []
    for stem, one in named_curves(sweep, trials, preferred_axes).items():
        xs = [point.x for series in one.series for point in series.points]
        steps = _steps(xs + [gap.x for gap in one.missing if not gap.baseline], one.kind)
        if not steps:
            continue
        shown = one.series if one.kind == "grid" else one.series[1:]
        lines = []
        for series in shown:
            best_last = sorted(series.points, key=lambda point: -(point.rank or 0))
            lines.append((series.label, {steps[identity(p.x)]: p.mean for p in best_last}))
        lines += [(b.label, dict.fromkeys(steps.values(), b.mean)) for b in one.baselines]
        taken: set[str] = set()
        for label, means in lines:
            # No dot at either end: MLflow treats keys as paths.
            safe = re.sub(r"[^A-Za-z0-9_.\-]+", " ", label)[:120].strip(" .") or "series"
            key = stem if label == ALL_TRIALS else f"{stem}/{_unused(safe, taken)}"
            metrics += [(key, step, means[step]) for step in sorted(means)]
    return metrics


def named_curves(
    sweep: Sweep, trials: Sequence[Trial], preferred_axes: Sequence[str]
) -> dict[str, Curve]:
    """The sweep's default curves, under different names that are safe for files."""
    taken: set[str] = set()
    axes = chosen(sweep, curve_axes(trials, preferred_axes))
    axes = axes if study_of(sweep).supports(Capability.CURVES) else []
    curves = default_curves(sweep, trials, axes, Results(sweep, trials).negligible)
    if (gradients := gradient_curve(trials)).series:
        curves.append(gradients)
    return {_unused(curve_stem(one), taken): one for one in curves}


def curve_stem(one: Curve) -> str:
    """A name such as `error_vs_depth`, safe for a file and for a metric."""
    parts = "error" if one.metric == TEST_ERROR else one.metric, one.x
    safe = (re.sub(r"[^A-Za-z0-9_.\-]+", "_", part)[:50].strip(".-") for part in parts)
    return "_vs_".join(safe)


def _unused(name: str, taken: set[str]) -> str:
    """Claim the name or a numbered one. Case is ignored, as some file systems ignore it."""
    options = (name if number == 1 else f"{name}-{number}" for number in count(1))
    free = next(option for option in options if option.lower() not in taken)
    taken.add(free.lower())
    return free


def _steps(xs: list[Any], kind: str) -> dict[str, int]:
    if not all(is_number(x) and abs(x) < 2**53 for x in xs):
        return {}
    scale = 1 if all(isinstance(x, int) for x in xs) else 1000
    steps = {identity(x): round(scale * x) for x in distinct(xs)}
    places = set(steps.values())
    # A long search is bound to draw two values a hair apart. The better one takes their step.
    fine = kind == "search" and len(places) > 0.5 * min(len(steps), 1000) and len(places) > 10
    return steps if fine or len(places) == len(steps) else {}
