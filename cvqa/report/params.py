"""The `report` block of params.yaml."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from cvqa.section import Section


class ReportParams(Section):
    examples: NonNegativeInt = Field(
        6, description="test questions shown with their images; 0 keeps all of them out"
    )
    figure_formats: list[Literal["svg", "pdf", "png"]] = Field(
        ["svg", "pdf"], min_length=1, description="of reports/figures: svg, pdf and/or png"
    )
