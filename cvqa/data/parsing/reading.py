"""From the files that a data path stands for to records, with every bad row logged."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.progress import track
from cvqa.data.choices.options import option_series
from cvqa.data.params import StreamParams
from cvqa.data.parsing.cells import RowReader
from cvqa.data.parsing.columns import Column, header_score, match_columns
from cvqa.data.parsing.formats import FORMATS, recognise
from cvqa.data.parsing.params import Columns
from cvqa.data.parsing.records import BadRow, LeftOut, Log, Record, count, quote
from cvqa.data.parsing.sources import Source, split_name
from cvqa.data.readers.any_file import open_sheet
from cvqa.data.readers.sheet import Cells, NoAnswers, NotQuestions, Sheet
from cvqa.data.readers.vqa_pair import pair_sheet


@dataclass
class DataFile:
    source: Source
    format: str
    columns: dict[str, Column]
    records: list[Record]
    header: list[str] = field(default_factory=list)

    @property
    def has_options(self) -> bool:
        return "options" in self.columns or bool(option_series(self.header))


def read_file(source: Source, params: StreamParams, log: Log, unpack_to: Path | None) -> DataFile:
    if source.annotations:
        sheet = pair_sheet(source.path, source.annotations, params.encoding, log)
    else:
        sheet = open_sheet(source.path, partial(header_score, params.columns), params.encoding)
    return read_sheet(source, sheet, params, log, unpack_to)


def read_files(
    params: StreamParams,
    log: Log,
    unpack_to: Path | None,
    read: Callable[[Source, StreamParams, Log, Path | None], DataFile] = read_file,
) -> list[DataFile]:
    """Read every data file. Images held in the files are written to `unpack_to`, if given."""
    found = params.find_sources()
    for path in found.unpaired:
        log.warn(f"{path.name} was not read: it is not one of a questions and annotations pair.")
    files, refusals = [], []
    for source in found.sources:
        try:
            files.append(read(source, params, log, unpack_to))
        except (NotQuestions, NoAnswers) as error:
            unanswered = isinstance(error, NoAnswers)
            published_test = source.split == "test" and source.path.suffix == ".json"
            if not source.in_folder or (unanswered and not published_test):
                raise
            refusals.append(str(error))
            lacks = "answers" if unanswered else "question or answer column"
            log.warn(f"{source.path.name} was not read: it has no {lacks}.")
    if not files:
        raise CvqaError("\n".join(refusals))
    return files


def read_sheet(
    source: Source, sheet: Sheet, params: StreamParams, log: Log, unpack_to: Path | None
) -> DataFile:
    name = recognise(source, sheet) if params.format == "auto" else params.format
    names = with_format_columns(params, name, source, sheet)
    columns = match_columns(sheet, names, ["question", "image", "answer"])
    reader = RowReader(columns, sheet.untyped, params.list_separator)
    records = read_records(source, sheet, reader, params, log, unpack_to)
    return DataFile(source, name, columns, records, sheet.header)


def read_records(
    source: Source,
    sheet: Sheet,
    reader: RowReader,
    params: StreamParams,
    log: Log,
    unpack_to: Path | None,
) -> list[Record]:
    file_split = None if params.resplit or "split" in reader.columns else source.split
    records, number = [], 0
    for number, row in track(sheet.rows, f"Reading {source.path.name}", "row"):
        try:
            if isinstance(row, BadRow):
                raise row
            image_name, data = reader.image(row)
            record = Record(
                source=source,
                row=number,
                unit=sheet.unit,
                id=reader.text(row, "id"),
                image_name=sys.intern(image_name),
                question=reader.required(row, "question"),
                answers=reader.answers(row),
                label=reader.text(row, "task"),
                split=file_split or _split(reader, row),
                question_type=reader.text(row, "question_type"),
                options=reader.options(row) or None,
            )
        except LeftOut as reason:
            log.left_out[str(reason)] += 1
            continue
        except BadRow as error:
            log.reject(source.path, number, sheet.unit, error)
            continue
        if data is not None:
            _unpack(record, data, unpack_to)
        records.append(record)
    if not number:
        raise CvqaError(f"{source.path} has no questions.")
    _warn_of_unsplit_answers(source, reader, records, log)
    if failed := [record.row for record in records if "#N/A" in (record.label, *record.answers)]:
        log.warn(
            f"{source.path.name} has '#N/A' in {count(len(failed), 'row')} (first in "
            f"{sheet.unit} {failed[0]}). It was read as text, but may be a failed formula."
        )
    return records


def with_format_columns(params: StreamParams, name: str, source: Source, sheet: Sheet) -> Columns:
    """The user's column names, then those that the format is known to have."""
    known = FORMATS[name]
    tasks = () if source.partition_task else known.task_columns
    update = {"split": ""} if params.resplit else {}
    if params.task_from not in ("auto", "column"):
        update["task"], tasks = "", ()
    for role, candidates in (("task", tasks), ("question_type", known.type_columns)):
        present = [column for column in candidates if column.partition(".")[0] in sheet.header]
        if present and getattr(params.columns, role) is None:
            update[role] = present[0]
    return params.columns.model_copy(update=update)


def _split(reader: RowReader, row: Cells) -> str | None:
    text = reader.text(row, "split")
    if text is None:
        return None
    if split := split_name(text):
        return split
    cause = f"its split is {quote(text)}, not train, val or test (stream.resplit=true ignores it)"
    raise BadRow("unknown split", cause)


def _unpack(record: Record, data: bytes, folder: Path | None) -> None:
    record.image = sys.intern(hashlib.sha256(data).hexdigest())
    record.image_name = record.image_name or record.image[:16]
    if folder:
        record.path = folder / record.image
        if not record.path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            record.path.write_bytes(data)


def _warn_of_unsplit_answers(
    source: Source, reader: RowReader, records: list[Record], log: Log
) -> None:
    if "answers" not in reader.columns or any(len(record.answers) > 1 for record in records):
        return
    for mark in ";,":
        if sum(mark in record.answers[0] for record in records) > len(records) / 2:
            log.warn(
                f"Most answers in {source.path.name} hold {mark!r} and were each read as one. If "
                f"it parts annotators' answers, set stream.list_separator to {mark!r}."
            )
