"""From a file to records whose answer is one of their options, where they have any."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.data.choices.answer_key import ANY_FORM, settle_answers
from cvqa.data.choices.layouts import LAYOUTS, open_layout
from cvqa.data.choices.options import OptionReader, option_column, option_series
from cvqa.data.notices import notice
from cvqa.data.params import ICONQA_SKILLS, ICONQA_SPLITS, AnswerForm, Columns, StreamParams
from cvqa.data.parsing.columns import Column, find_column, match_columns, plain
from cvqa.data.parsing.reading import (
    DataFile,
    read_file,
    read_files,
    read_records,
    read_sheet,
    with_format_columns,
)
from cvqa.data.parsing.records import UNANSWERED, BadRow, LeftOut, Log, count, quote
from cvqa.data.parsing.sources import QuestionSource
from cvqa.data.readers.sheet import Cells, NoAnswers, Sheet

# Columns that say which option is right, best first. They win over an answer column.
_KEY_NAMES = (
    "correct_choice_idx answer_idx answer_index correct_idx correct_index correct_option_index "
    "correct_answer_index label_idx label_index answer_letter correct_letter answer_choice "
    "answer_key correct_option correct_choice correct_answer"
)
_LAST_RESORTS = "correct key solution gold target"
OPEN_ENDED = "To learn the questions as open-ended, set stream.use_options=false."


class _ChoiceReader(OptionReader):
    def answers(self, row: Cells) -> list[str]:
        """With options: what names the right one, then its text if another column has that."""
        if not self.options(row):
            if self.columns.keys() & {"answer", "answers"}:
                return super().answers(row)
            raise BadRow("no options", "has no options")
        key, single = self.text(row, "key"), self.cell(row, "answer")
        # As one text, since an option may look like a list: [1, 2].
        text = None if isinstance(single, list) else self.text(row, "answer")
        if stated := [answer for answer in (key, text) if answer]:
            return stated
        votes = Counter(filter(None, self.texts(row, "answers") or self.texts(row, "answer")))
        if not votes:
            raise LeftOut(UNANSWERED)
        (first, most), *others = votes.most_common(2)
        if others and others[0][1] == most:
            cause = f"its answers {quote(first)} and {quote(others[0][0])} tie; one must be right"
            raise BadRow("two answers", cause)
        return [first]


def read_stream_files(params: StreamParams, log: Log, unpack_to: Path | None) -> list[DataFile]:
    """If the stream uses options, a record that has any has them sorted, and one as its answer."""
    if not params.use_options or params.columns.options == "":
        return read_files(params, log, unpack_to)
    return [file for file in read_files(params, log, unpack_to, _read_for_stream) if file.columns]


def _read_for_stream(
    source: QuestionSource, params: StreamParams, log: Log, unpack_to: Path | None
) -> DataFile:
    try:
        file = read_choice_file(source, params, own := Log(), unpack_to)
    except CvqaError as error:
        if "stream.answer_as" in str(error):
            raise CvqaError(f"{error} {OPEN_ENDED}") from None
        if plain_file := _without_series(source, params, log, unpack_to):
            return plain_file
        raise
    misfit = "options" in file.columns and len(own.problems) > len(file.records)
    if misfit and (plain_file := _without_series(source, params, log, unpack_to)):
        return plain_file
    log.extend(own)
    settled = not _is_open_ended(source, params)
    for record in file.records:
        record.options = sorted(record.options) if record.options and settled else None
    if rows := sum(bool(record.options) for record in file.records):
        log.warn(
            notice(
                "Questions with options are learned and scored among their options.",
                f"{source.path.name} has options in {file.columns['options']}, for "
                f"{count(rows, 'row')}. These are learned and scored among their options. "
                f"{OPEN_ENDED}",
            )
        )
    return file


def _without_series(
    source: QuestionSource, params: StreamParams, log: Log, unpack_to: Path | None
) -> DataFile | None:
    """Columns called A and B may hold anything, and must not stop open-ended questions."""
    try:
        file = read_file(source, params, own := Log(), unpack_to)
    except CvqaError:
        return None
    if "options" in file.columns or not (series := option_series(file.header)):
        return None
    log.extend(own)
    log.warn(
        notice(
            "A file was read as open-ended, though some columns look like options.",
            f"{source.path.name} was read as open-ended, since {series} do not work as its "
            "options. If they are meant to, name them in stream.columns.options to see why.",
        )
    )
    return file


def _is_open_ended(source: QuestionSource, params: StreamParams) -> bool:
    return bool(source.annotations) or params.format not in ("auto", "table")


def read_choice_file(
    source: QuestionSource, params: StreamParams, log: Log, unpack_to: Path | None
) -> DataFile:
    """A file without options is read as open-ended."""
    if source.in_folder and source.path.name in (ICONQA_SKILLS, ICONQA_SPLITS):
        return DataFile(source, "iconqa", {}, [])
    if _is_open_ended(source, params):
        return read_file(source, params, log, unpack_to)
    name, sheet, names = open_layout(
        source.path, params.columns, params.encoding, recognise=params.format == "auto"
    )
    log.left_out.update(sheet.left_out)
    params = params.model_copy(update={"columns": names})
    options = option_column(sheet, names)
    if options is None:
        return read_sheet(source, sheet, params, log, unpack_to)

    columns = _columns(sheet, with_format_columns(params, "table", source, sheet), options)
    key = next((columns[field] for field in ("key", "answer", "answers") if field in columns), None)
    if key is None and name == "table" and not (source.in_folder and source.split == "test"):
        raise NoAnswers(
            f"{source.path} has options but no answer column. Its columns: "
            f"{', '.join(map(quote, sheet.header[:30]))}. "
            "Call one 'answer', or name it in stream.columns.answer."
        )
    reader = _ChoiceReader(columns, sheet.untyped, params.list_separator)
    records = read_records(source, sheet, reader, params, log, unpack_to)
    form = params.answer_as if name == "table" else LAYOUTS[name].answer_as
    forms: list[AnswerForm] = _forms(key) if form == "auto" else [form]
    if merged := settle_answers([record for record in records if record.options], forms, log):
        log.warn(
            notice(
                "Repeated options were merged in some rows.",
                f"Repeated options were merged in {count(merged, 'row')} of {source.path.name}.",
            )
        )
    return DataFile(source, name, columns, [record for record in records if not record.rejected])


def _columns(sheet: Sheet, names: Columns, options: Column) -> dict[str, Column]:
    rest = [name for name in sheet.header if name not in options.keys]
    names = names.model_copy(update={"options": ""})
    columns = match_columns(replace(sheet, header=rest), names, ["question", "image"])
    if not (names.answer or names.answers):
        answered = columns.keys() & {"answer", "answers"}
        wanted = f"{_KEY_NAMES} {'' if answered else _LAST_RESORTS}".split()
        if key := next(filter(None, (find_column("answer", name, rest) for name in wanted)), None):
            columns["key"] = key
    return {**columns, "options": options}


def _forms(key: Column | None) -> list[AnswerForm]:
    """The forms that a column of this name can hold."""
    name = plain(key.keys[0]) if key else ""
    if name == "correctchoiceidx":
        return ["index0"]
    if re.search("idx|index", name):
        return ["index0", "index1", "letter"]
    return ["letter"] if "letter" in name else ANY_FORM
