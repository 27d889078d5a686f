"""The `cues` block of params.yaml."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cvqa.core.section import Section

KEY_VARIABLE = "CVQA_CUE_KEY"

PromptName = Literal["full", "minimal"]


class EndpointParams(Section):
    url: str | None = Field(
        None, description=f"the address before /chat/completions; the key is ${KEY_VARIABLE}"
    )
    model: str | None = Field(None, description="its name there; it must accept images")
    max_tokens: PositiveInt | None = Field(
        None, description="of one reply; null leaves the limit to the service"
    )
    max_completion_tokens: PositiveInt | None = Field(
        None, description="the same limit, under the name that OpenAI's reasoning models require"
    )
    temperature: NonNegativeFloat | None = Field(None, description="null leaves it to the service")
    json_mode: bool = Field(False, description="have the service allow only JSON in a reply")
    timeout: PositiveFloat = Field(120.0, description="seconds that one call may take")
    retries: NonNegativeInt = Field(5, description="of a call that failed or was told to wait")
    longest_wait: NonNegativeFloat = Field(
        300.0, description="seconds; a longer Retry-After stops the stage"
    )
    ask_again: NonNegativeInt = Field(0, description="more times, after a reply with no usable cue")
    concurrency: int = Field(4, ge=1, le=256, description="calls at one time")

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("give an address that starts with http:// or https://")
            parts.port  # noqa: B018 (reading it checks it)
            if parts.username or parts.password:
                raise ValueError(f"params.yaml gets committed: put the key in {KEY_VARIABLE}")
        return url


class CueParams(Section):
    source: Literal["templates", "endpoint", "file"] = Field(
        "templates", description="templates (no model), endpoint or file"
    )
    prompt: PromptName = Field("full", description="full or minimal, for an endpoint")
    endpoint: EndpointParams = Field(EndpointParams(), description="an OpenAI-compatible service")
    file: str | None = Field(None, description="your own cues")
    encoder: str = Field(
        "google/siglip-base-patch16-224", description="the SigLIP that compares cues with images"
    )
    encoder_revision: str | None = Field(None, description="its hub commit")
    positive_weight: float = Field(0.6, ge=0, le=1, description="of positive cues in agreement")
    max_uncertainty: NonNegativeFloat = Field(
        5e-4, description="above this, the correct option gets new cues"
    )
    regenerations: NonNegativeInt = Field(1, description="at most this many times")

    @property
    def model_written(self) -> bool:
        return self.source == "endpoint"

    @property
    def other_prompt(self) -> str:
        return "minimal" if self.prompt == "full" else "full"

    @property
    def author(self) -> str:
        """Who wrote the cues, for reports."""
        if self.model_written:
            return f"{self.endpoint.model}, with the {self.prompt} prompt"
        return "plain templates" if self.source == "templates" else "a cue file"

    @model_validator(mode="after")
    def _source_is_named(self) -> Self:
        if self.source == "endpoint" and not (self.endpoint.url and self.endpoint.model):
            raise ValueError("the source endpoint needs cues.endpoint.url and cues.endpoint.model")
        if (self.source == "file") != bool(self.file):
            raise ValueError("cues.source: file and cues.file go together")
        return self
