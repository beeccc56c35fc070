"""The API's JSON for what a change to a sweep runs."""

from pydantic import BaseModel, Field

from depthsweep.service.presentation.schemas import Sweep


class Outcome(BaseModel):
    """What a change adds to the work that the sweep had. A run is one seed, or one fold."""

    text: str = Field(description="All of this in a sentence or two.")
    new_trials: int | None = Field(description="Null when only time limits their number.")
    resumed_trials: int = Field(description="Trials that a cancel had cut short.")
    added_seeds: int = Field(description="The runs that complete trials get, in all.")
    reruns: int = Field(description="The runs that score leaders on fresh seeds.")
    runs: int | None = Field(description="All runs together. Below 0 if it takes some away.")
    at_most: bool = Field(description="Whether results or a budget may make them fewer.")
    repeated: bool = Field(False, description="Whether its `Idempotency-Key` had done it before.")


class ChangedSweep(Sweep):
    outcome: Outcome | None = Field(None, description="Only an earlier release leaves it out.")
