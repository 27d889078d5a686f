"""The base of every block in params.yaml."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Typed, immutable parameters, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
