"""Read the sets of multiple-choice questions into one table."""

from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.questions import build_questions
from cvqa.data.params import StreamParams
from cvqa.project import choice_layout
from cvqa.project.sections import read_section


def main() -> None:
    stream, params = (
        read_section("stream", StreamParams),
        read_section("choice_data", ChoiceDataParams),
    )
    build_questions(stream, params, choice_layout.DATA)
