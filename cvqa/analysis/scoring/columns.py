"""Which column of a result file, and of its annotations, holds each field."""

from collections.abc import Mapping
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.params import Columns
from cvqa.data.parsing.columns import Column, find_column, header_score, match_columns
from cvqa.data.parsing.conversations import REPLY
from cvqa.data.parsing.flattening import open_questions
from cvqa.data.parsing.records import quote
from cvqa.data.readers.sheet import Sheet

# The fields that only scoring reads, with their usual names, best first.
_OWN_NAMES = {
    "prediction": "prediction pred predict predicted predicted_answer pred_answer model_answer "
    "model_output model_response model_prediction generated_answer generated_text",
    "confidence": "confidence",
    "answer_type": "answer_type",
    "error": "error",
}
# Models' answers go by these names too, but so do questions and references.
_GENERATED = ("response", "output", "text", "completion", REPLY)
_ROWS_SAMPLED = _MOST_LISTED = 30


def open_file(path: Path, named: Mapping[str, str], encoding: str | None, results: bool) -> Sheet:
    def score(header: list[str]) -> int:
        return header_score(Columns(), header) + len(_own(header)) + len(_named(named, header))

    # A model's answer is never a list of references.
    sheet = open_questions(
        path, Columns(answer="" if results else None), encoding, keyed=True, also=score
    )
    if not sheet.header:
        raise CvqaError(f"{path} holds no answers.")
    return sheet


def choose_columns(
    results: Sheet, annotations: Sheet, named: Mapping[str, str], split: bool
) -> tuple[dict[str, Column], dict[str, Column]]:
    """The columns of each. A column that the user named is used in each file that has it.

    With `split`, a cell of one answer may hold several references.
    """
    sheets = results, annotations
    chosen = [_named(named, sheet.header) for sheet in sheets]
    if absent := [f for f, name in named.items() if name and not any(f in own for own in chosen)]:
        raise CvqaError(
            f"--column names {quote(named[absent[0]])}, which neither file has. "
            + " ".join(f"{sheet.path} has: {_listing(sheet)}." for sheet in sheets)
        )
    ignored = {field for field, name in named.items() if not name}
    usual = [_usual(sheet, own, ignored) for sheet, own in zip(sheets, chosen, strict=True)]
    if all("answer" in own for own in chosen):
        # The name is meant for the file whose answers would not be found without it.
        answered = [bool(own.keys() & {"prediction", "answer", "answers"}) for own in usual]
        if any(answered):
            del chosen[answered.index(True)]["answer"]
    if "answer" in chosen[1]:
        usual[1].pop("answers", None)
    of_results, of_annotations = (found | own for found, own in zip(usual, chosen, strict=True))
    if split and "answer" in of_annotations:
        of_annotations.setdefault("answers", of_annotations["answer"])
    if "prediction" not in of_results and "answer" not in chosen[0]:
        _guess_answer(results, of_results)
    _choose_keys(sheets, (of_results, of_annotations))
    _require(results, of_results, "answer", "prediction", "answer")
    _require(annotations, of_annotations, "answer", "answers", "answer")
    return of_results, of_annotations


def doubt_column(results: Sheet, columns: Mapping[str, Column]) -> None:
    """For results that repeat every reference: they may be those, copied beside the answers."""
    read = {key for column in columns.values() for key in column.keys}
    unread = [name for name in results.header if name not in read]
    if unread and not columns.keys() & {"prediction", "confidence"}:
        print_warning(
            f"{results.path.name} was scored by its column {columns['answer']}, which repeats the "
            "references letter for letter. If the model's answers are in another column "
            f"({', '.join(map(quote, unread[:_MOST_LISTED]))}), pass --column prediction=NAME."
        )


def _usual(sheet: Sheet, chosen: dict[str, Column], ignored: set[str]) -> dict[str, Column]:
    unused = {"split", "options", *ignored, *(["answer"] if "answers" in chosen else [])}
    names = Columns(**{field: "" for field in unused if field in Columns.model_fields})
    found = match_columns(sheet, names, []) | _own(sheet.header)
    return {field: column for field, column in found.items() if field not in ignored}


def _guess_answer(results: Sheet, columns: dict[str, Column]) -> None:
    """LLaVA's results hold the answer in `text`, and its questions hold the question there."""
    generated = [found for name in _GENERATED if (found := find_column("", name, results.header))]
    if "image" in columns:
        generated = [column for column in generated if column != columns.get("question")]
    plain = find_column("", "answer", results.header) or find_column(
        "", "answer_text", results.header
    )
    if results.layout == "conversations":  # The end of a conversation is among its replies.
        generated = [column for column in generated if column.name != "completion"]
    if generated and not plain:
        columns["answer"] = generated[0]  # Any `label` beside it is the reference.
    elif plain and generated:
        print_warning(
            f"{results.path.name} was scored by its column {plain}. If the model's answers are in "
            f"{generated[0]}, pass --column prediction={generated[0].name}."
        )


def _choose_keys(sheets: tuple[Sheet, Sheet], both: tuple[dict[str, Column], ...]) -> None:
    """Leave the field `id` only where ids are what matches the files' rows."""
    for sheet, columns in zip(sheets, both, strict=True):
        # `cvqa predict` writes an empty question_id for a table without ids.
        if "id" in columns and "image" in columns:
            ids = map(columns["id"].cell, sheet.peek(_ROWS_SAMPLED))
            if all(given in (None, "") for given in ids):
                del columns["id"]
        _require(sheet, columns, "question_id", "id", "image")
    if all("image" in columns for columns in both) and not all("id" in own for own in both):
        for columns in both:
            columns.pop("id", None)


def _require(sheet: Sheet, columns: dict[str, Column], label: str, *fields: str) -> None:
    if not columns.keys() & fields:
        raise CvqaError(
            f"{sheet.path} has no {label} field. It has: {_listing(sheet)}. "
            f"Name it with --column {fields[0]}=NAME."
        )


def _own(header: list[str]) -> dict[str, Column]:
    found = {}
    for field, names in _OWN_NAMES.items():
        columns = (find_column(field, name, header) for name in names.split())
        if column := next(filter(None, columns), None):
            found[field] = column
    return found


def _named(named: Mapping[str, str], header: list[str]) -> dict[str, Column]:
    found = {field: find_column(field, name, header) for field, name in named.items()}
    return {field: column for field, column in found.items() if column}


def _listing(sheet: Sheet) -> str:
    return ", ".join(map(quote, sheet.header[:_MOST_LISTED]))
