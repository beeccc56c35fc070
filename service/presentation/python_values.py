"""Specs from, and results as, the values that Python's users have."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.parameters import flatten

if TYPE_CHECKING:
    import pandas as pd

_OF_A_REPLICATE = ("seed", "state", "reason", "epochs_done", "seconds")
_COLUMNS = ("trial", "confirms", "replicate", *_OF_A_REPLICATE)


def spec_json(spec: Any) -> str:
    """Also takes NumPy's arrays and numbers, tensors, ranges and paths."""
    return json.dumps(spec, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value[:1_000_000])  # Past any limit of a spec's, which then says so.
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a spec holds numbers, text, lists and mappings, and not {value!r:.100}")


def tidy_table(
    trials: Iterable[tuple[schemas.Trial, Sequence[schemas.Replicate]]],
) -> "pd.DataFrame":
    """A name that is taken gets `params.` or `metrics.` before it."""
    import pandas as pd

    rows = [(trial, replicate) for trial, replicates in trials for replicate in replicates]
    table = pd.DataFrame(
        [
            [
                trial.number,
                trial.confirms,
                replicate.index,
                *map(replicate.model_dump(mode="json").get, _OF_A_REPLICATE),
            ]
            for trial, replicate in rows
        ],
        columns=_COLUMNS,
    )
    groups = {
        "params": [flatten(t.params) for t, _ in rows],
        "metrics": [r.metrics for _, r in rows],
    }
    for group, values in groups.items():
        more = pd.DataFrame(values, index=table.index)
        table = table.join(more.rename(columns={name: f"{group}.{name}" for name in table}))
    return table
