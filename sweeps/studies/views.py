"""How a study hands over tables and figures of its own.

The report, the exports, MLflow, the terminal and the dashboard show them by the kind of their
data, so none of those knows the study.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.groups import GroupComparison, Rows
from depthsweep.sweeps.domain.records import Sweep, Trial


@dataclass(frozen=True, kw_only=True)
class StudyView:
    title: str
    caption: str
    make: Callable[[Sweep, Sequence[Trial], str | None], Rows | Curve | GroupComparison]
    """Given the metric that was asked for, if any. For a sweep of another kind of study, it
    raises `Conflict` or gives no rows."""
    answer: Callable[[Sweep, Sequence[Trial], str | None], object] | None = None
    """What `GET /sweeps/{id}/NAME` answers, if the view has a route. Its annotations give the
    route's schema, and the first line of its docstring the route's description."""
