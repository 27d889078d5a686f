"""The `compute` block of params.yaml. No stage depends on it."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from cvqa.core.section import Section


class ComputeParams(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = Field(
        "auto", description="auto, cpu, mps, cuda or cuda:N"
    )
    pass_rows: PositiveInt | None = Field(
        None, description="most rows in one pass, if memory is short; gradients then accumulate"
    )
    checkpoint_seconds: NonNegativeFloat = Field(
        60.0, description="between checkpoints of an expert in training"
    )
    check_disk: bool = Field(True, description="refuse long work that the disk may not hold")
    ray: Annotated[str, Field(pattern=r"^(local|auto|[\w.\[\]:-]+:\d+)$")] | None = Field(
        None, description="spread jobs with Ray: local, or a cluster's host:port"
    )
    cpus_per_job: PositiveInt = Field(1, description="that Ray sets aside for a job")

    @model_validator(mode="after")
    def _ray_picks_the_gpu(self) -> Self:
        if self.ray and ":" in self.device:
            raise ValueError("Ray gives each job a GPU, so device cannot name one. Use auto")
        return self
