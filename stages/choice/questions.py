"""Read the sets of multiple-choice questions into one table."""

from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.questions import build_questions
from cvqa.data.params import StreamParams
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout


def main() -> None:
    stream, params = (
        read_section("stream", StreamParams),
        read_section("choice_data", ChoiceDataParams),
    )
    build_questions(stream, params, layout.CHOICE_DATA)
