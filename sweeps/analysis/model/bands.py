"""Adds the model's curve, with its band, to the trials' own points."""

from dataclasses import replace

from depthsweep.sweeps.analysis.curves import Curve, ModelCurve, Predicted
from depthsweep.sweeps.analysis.model.fit import Model


def with_model(curve: Curve, model: Model) -> Curve:
    if (profile := model.profiles.get(curve.x)) is None:
        return curve
    columns = (own.tolist() for own in (profile.mean, *profile.band()))
    points = [
        Predicted(x=x, mean=mean, ci95=(low, high))
        for x, mean, low, high in zip(profile.scale.values, *columns, strict=True)
    ]
    is_known = profile.goal is not None and model.matters(curve.x)
    good = profile.good_values if is_known else []
    return replace(
        curve, model=ModelCurve(points=points, good=good, importance=model.importance[curve.x])
    )
