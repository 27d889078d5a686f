"""Parameters of the generated scenes."""

from pydantic import Field

from cvqa.core.section import Section


class ScenesParams(Section):
    images: int = Field(default=360, ge=1, le=1_000_000, description="Images to generate.")
    questions_per_image: int = Field(
        default=8, ge=1, le=16, description="From 5 on, every image is asked about in every task."
    )
    size: int = Field(default=224, ge=16, le=1024, description="Width and height, in pixels.")
    seed: int = Field(default=0, description="Another seed gives other images and questions.")
