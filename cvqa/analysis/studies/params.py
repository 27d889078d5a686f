"""The `studies` block of params.yaml."""

from typing import Literal, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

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
