"""What a job has used of its CPUs, memory and GPUs, as the API's JSON."""

from datetime import datetime

from pydantic import BaseModel, Field


class ResourceSample(BaseModel):
    """All of a job's processes and ranks together, over one stretch of time."""

    at: datetime = Field(description="When the stretch ended.")
    seconds: float = Field(description="Its length. A long job's older stretches are merged.")
    attempt: int = Field(description="How often the job had been retried.")
    jobs: int = Field(description="The most jobs in its process. The figures are of all of them.")
    cpus_granted: float
    gpus_granted: float
    cpus: float = Field(description="How many CPUs were kept busy, on average.")
    memory_bytes: int = Field(description="The most that was seen in use.")
    gpu_percent: float | None = Field(description="How busy its whole GPUs were, whoever by.")
    gpu_memory_bytes: int | None = Field(description="In use on its whole GPUs, whoever by.")


class ResourceUse(BaseModel):
    """Of the job that trains a replicate."""

    replicates: list[int] = Field(description="Those that train together in that job.")
    summary: str | None = Field(description="One line. Null until this attempt has a sample.")
    samples: list[ResourceSample]
