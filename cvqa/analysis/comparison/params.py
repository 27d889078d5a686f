"""The `long_tail` block of params.yaml."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from cvqa.core.section import Section


class LongTailParams(Section):
    head_above: PositiveInt = Field(
        100, description="a head answer has more training rows in its task than this"
    )
    tail_below: PositiveInt = Field(20, description="a tail answer has fewer; the rest are middle")

    @model_validator(mode="after")
    def _groups_do_not_overlap(self) -> Self:
        if self.tail_below > self.head_above:
            raise ValueError(
                f"tail_below ({self.tail_below}) cannot exceed head_above ({self.head_above})"
            )
        return self
