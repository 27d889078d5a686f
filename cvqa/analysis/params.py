"""Parameters of the studies, and of the measures on rare answers."""

from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from cvqa.core.section import Section

StudyName = Literal[
    "claims",
    "routers",
    "components",
    "per_task",
    "scaling",
    "entropy",
    "top_k",
    "buffer",
    "orders",
    "overlap",
]


class StudyParams(Section):
    run: Literal["all"] | list[StudyName] = Field(
        [], description=f"all, or a list from: {', '.join(get_args(StudyName))}"
    )
    seeds: PositiveInt = Field(3, description="router seeds that each row is averaged over")
    orders: PositiveInt = Field(6, description="task orders in `orders`, the stream's own first")
    entropies: list[NonNegativeFloat] = Field(
        [0.0, 0.1, 0.2, 0.5, 1.0], description="the values of lambda in `entropy`"
    )
    buffers: list[NonNegativeInt] = Field(
        [0, 200, 2000, 10000], description="the sizes in `buffer`, besides router.buffer"
    )

    @property
    def chosen(self) -> list[StudyName]:
        return [name for name in get_args(StudyName) if self.run == "all" or name in self.run]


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
