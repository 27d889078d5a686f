"""The published multiple-choice sets: how each is recognised, and where it keeps each field."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from cvqa.data.choices.iconqa import iconqa_sheet
from cvqa.data.choices.params import AnswerForm
from cvqa.data.choices.visual7w import visual7w_sheet
from cvqa.data.parsing.columns import header_score, plain
from cvqa.data.parsing.params import Columns
from cvqa.data.readers.any_file import open_sheet
from cvqa.data.readers.sheet import Cells, Sheet

_LETTERED = "question A B C D image"
_VMCBENCH_SOURCES = (
    "ai2d aokvqa chartqa docvqa gqa infovqa mathvision mathvista mmmu mmstar mmvet ocrvqa okvqa "
    "realworldqa scienceqa seedbench tablevqabench textvqa vizwiz vqav2"
)
_MRAG_GROUPS = {
    **dict.fromkeys(("Angle", "Partial", "Scope", "Obstruction", "Occlusion"), "Perspective"),
    **dict.fromkeys(("Temporal", "Deformation", "Incomplete", "Biological"), "Transformative"),
    "Others": "Others",
}


@dataclass(frozen=True)
class Layout:
    recognise: Callable[[Sheet, Cells], bool]  # given the file and its first row
    answer_as: AnswerForm = "auto"
    columns: dict[str, str] = field(default_factory=dict)  # used where the file has them
    flatten: Callable[[Sheet], Sheet] = lambda sheet: sheet
    groups: dict[str, str] = field(default_factory=dict)  # category to group
    open_ended: bool = False  # It also has answers that make sense without the options.


def _has(sheet: Sheet, names: str) -> bool:
    return {*map(plain, names.split())} <= {*map(plain, sheet.header)}


def _is_aokvqa(sheet: Sheet, first: Cells) -> bool:
    marks = ("difficult_direct_answer", "correct_choice_idx direct_answers")
    return any(_has(sheet, f"choices {names}") for names in marks)


def _is_vmcbench(sheet: Sheet, first: Cells) -> bool:
    first = {plain(key): cell for key, cell in first.items()}
    named = "vmcbench" in plain(sheet.path.name)
    sourced = plain(str(first.get("category"))) in _VMCBENCH_SOURCES.split()
    lettered = str(first.get("answer") or "").strip() in ("", *"ABCD")
    return _has(sheet, f"category {_LETTERED}") and (named or (sourced and lettered))


# The first layout that recognises a file reads it.
LAYOUTS = {
    "aokvqa": Layout(_is_aokvqa, "index0", {"answer": "correct_choice_idx"}, open_ended=True),
    "visual7w": Layout(
        lambda _, first: "qa_pairs" in first and "question" not in first,
        "text",
        {"task": "type"},
        visual7w_sheet,
    ),
    "iconqa": Layout(
        lambda sheet, first: (
            sheet.unit == "record"
            and "id" in first
            and first.get("image", "image.png") == "image.png"
            and first.get("ques_type") in ("choose_txt", "choose_img", "fill_in_blank")
        ),
        "index0",
        flatten=iconqa_sheet,
    ),
    "mrag_bench": Layout(
        lambda sheet, _: _has(sheet, f"scenario answer_choice {_LETTERED}"),
        "letter",
        {"answer": "answer_choice", "task": "scenario"},
        groups=_MRAG_GROUPS,
    ),
    "vmcbench": Layout(
        _is_vmcbench,
        "letter",
        {"id": "index"},
        # No spreadsheet has retyped its cells, so an option 2.0 is meant.
        lambda sheet: replace(sheet, untyped=False),
    ),
    "table": Layout(lambda sheet, first: True, open_ended=True),
}


def open_layout(
    path: Path, columns: Columns, encoding: str | None, *, recognise: bool = True
) -> tuple[str, Sheet, Columns]:
    """The file's layout, its questions one to a row, and `columns` with the layout's own added."""

    def score(header: list[str]) -> int:
        # IconQA's problems name no image, and some have no options either.
        return max(header_score(columns, header), 2 * ({"question", "ques_type"} <= {*header}))

    sheet = open_sheet(path, score, encoding)
    if not recognise:
        return "table", sheet, columns
    rows = iter(sheet.rows)
    top = list(islice(rows, 1))
    if not isinstance(sheet.rows, list):
        sheet.rows = chain(top, rows)
    first = next((row for _, row in top if isinstance(row, dict)), {})
    name = next(name for name, layout in LAYOUTS.items() if layout.recognise(sheet, first))
    sheet = LAYOUTS[name].flatten(sheet)
    known = {
        field: column
        for field, column in LAYOUTS[name].columns.items()
        if _has(sheet, column) and getattr(columns, field) is None
    }
    return name, sheet, columns.model_copy(update=known)
