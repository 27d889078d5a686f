"""What users can say about the layout of their files."""

from typing import Literal

from pydantic import Field

from cvqa.core.section import Section

FormatName = Literal["auto", "table", "vqa_v2", "vqacl", "tdiuc", "okvqa", "gqa", "vizwiz"]


class Columns(Section):
    """The data's own names for each field. null finds a usual name; '' ignores the field."""

    image: str | None = Field(default=None, description="Image file name, path or bytes")
    question: str | None = Field(default=None, description="Question text")
    answer: str | None = Field(default=None, description="One answer, never split")
    answers: str | None = Field(default=None, description="Several answers, one per annotator")
    task: str | None = Field(default=None, description="Task label, any text")
    split: str | None = Field(default=None, description="train, val or test")
    id: str | None = Field(default=None, description="Question id, unique within its task")
    question_type: str | None = Field(default=None, description="Finer type, for per-type scores")
    options: str | None = Field(default=None, description="Choices of a multiple-choice question")
