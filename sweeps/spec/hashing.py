"""The form of a spec that goes into a sweep's digest.

`run` finds the sweep to continue by its digest, and an idempotency key is checked against it. The
ledger holds only the hash, which no migration can work out again, so this form must never change.
"""

from typing import Any

from pydantic import BaseModel

from depthsweep.sweeps.spec import model
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.sweeps.spec.goals import Metric

# These keys are hashed even when they have their defaults. Any other key is hashed only when it
# has another value, so adding a key to the spec changes no digest and needs no entry here.
_ALWAYS_HASHED: dict[type[BaseModel], str] = {
    model.Spec: (
        "version name description dataset trainer program command method metric parameters "
        "exclude try_first seeds seed validation run_cap time_budget trial_timeout resources "
        "max_concurrent priority early_terminate confirm warm_start keep_models webhook"
    ),
    Metric: "name goal target",
    Environment: "",
    model.ResourceRequest: "cpus gpus",
    model.EarlyTerminate: "type min_iter max_iter s eta",
    model.Confirm: "top seeds",
    model.AutoSeeds: "min max margin",
    model.Versus: "parameter repeats",
    model.Pbt: "population every mutate epochs_parameter",
}


def hashed_form(spec: model.Spec) -> dict[str, Any]:
    """Return JSON that is equal for two specs that would do the same work."""
    set_by_the_service = dict.fromkeys(["auto_picked", "found_defaults"])
    spec = spec.model_copy(update={"method": spec.search_method, **set_by_the_service})
    form: dict[str, Any] = _hashed(spec, spec.to_json())
    if not form.get("environment"):
        form.pop("environment", None)
    if spec.variants:  # Their order counts, and a digest sorts keys.
        form["variants"] = [
            [n, v.model_dump(exclude_defaults=True)] for n, v in spec.variants.items()
        ]
    return form


def _hashed(value: Any, as_json: Any) -> Any:
    if isinstance(value, list):
        return list(map(_hashed, value, as_json))
    if type(value) not in _ALWAYS_HASHED:
        return as_json
    always, fields = _ALWAYS_HASHED[type(value)].split(), type(value).model_fields
    return {
        key: _hashed(getattr(value, key), as_json[key])
        for key in as_json
        if key in always
        or getattr(value, key) != fields[key].get_default(call_default_factory=True)
    }
