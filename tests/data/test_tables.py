"""Tables as people save them give the same rows as the clean file, or a message with the cause."""

import csv
import datetime
import gzip
import json
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvqa.core.errors import CvqaError
from cvqa.data.parsing import limits
from tests.data.samples import HEADER, content, csv_text, problems, read, write

ANSWERS = ["None", "NA", "null", "007", "2", "3.5", "table, chair", 'a "sign"', "café", "v2.0"]
ROWS = [
    {"image": f"pics/{n}.png", "question": "What; or, why?", "answer": answer, "task": "read"}
    for n, answer in enumerate(ANSWERS)
]
EXPECTED = [("read", row["image"], row["question"], [row["answer"]]) for row in ROWS]
CLEAN = csv_text(ROWS, lineterminator="\n")
BODY = CLEAN.removeprefix(HEADER)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)

SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": csv_text(ROWS, delimiter="\t"),
    "semicolons.csv": csv_text(ROWS, delimiter=";"),
    "bars.txt": csv_text(ROWS, delimiter="|"),
    "hint.csv": "sep=;\r\n" + csv_text(ROWS, delimiter=";"),
    "quoted.csv": csv_text(ROWS, quoting=csv.QUOTE_ALL),
    "padded.csv": csv_text(ROWS, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-be"),
    "western.csv": CLEAN.encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "no-break-spaces.csv": CLEAN.replace(" ", "\xa0"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "header.csv": " Image Name ,QUESTION,Answer ,Task\n" + BODY,
    "aliases.csv": "file_name,sent,label,category\n" + BODY,
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title.csv": "Questions, spring\nby image;task\n\n" + CLEAN,
    "header-again.csv": CLEAN.replace("pics/5", HEADER + "pics/5"),
    "trailing-separator.csv": CLEAN.replace("\n", ",\n"),
    "windows-paths.csv": CLEAN.replace("pics/", "pics\\"),
    "retyped.csv": CLEAN.replace(",2,", ",2.0,"),
    "exponent.csv": CLEAN.replace(",2,", ",2.00E+00,"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "list.json": json.dumps(ROWS, indent=1),
    "numbers.json": json.dumps(ROWS).replace('"2"', "2.0").replace('"3.5"', "3.5"),
    "wrapped.json": json.dumps({"licenses": [{"id": 1}], "data": ROWS}, indent=0),
    "keyed.json": {str(number): row for number, row in enumerate(ROWS)},
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "columns.json": pd.DataFrame(ROWS).to_dict("list"),
    "lines.jsonl": LINES,
    "lines.json": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_files_as_people_save_them(tmp_path, name):
    assert content(read(write(tmp_path / name, SAVED[name]))) == EXPECTED


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    assert content(read(tmp_path / "rows.parquet")) == EXPECTED


def workbook(path, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    edit(sheet)
    book.save(path)
    return path


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    def as_typed_in_excel(sheet):
        sheet["C7"], sheet["C7"].number_format = 7, "000"
        sheet["C8"], sheet["C9"] = 2.0, 3.5
        sheet.merge_cells("D4:D13")
        sheet["ZZ9000"].number_format = "0"

    rows = [["Title"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]
    assert content(read(workbook(tmp_path / "a.xlsx", rows, as_typed_in_excel))) == EXPECTED


def test_cells_that_a_workbook_retyped(tmp_path):
    answers = [datetime.time(10, 30), 0.5, True, datetime.date(2024, 1, 2), "#REF!"]
    rows = [list(ROWS[0]), *(["a.png", "When?", answer, "t"] for answer in answers)]
    path = workbook(tmp_path / "a.xlsx", rows, lambda s: setattr(s["C3"], "number_format", "0%"))
    dataset = read(path)
    assert [record.answers for record in dataset.records] == [["10:30"], ["50%"], ["true"]]
    assert "stored as the date" in problems(dataset)[5]
    assert "spreadsheet error #REF!" in problems(dataset)[6]


def test_questions_on_two_sheets_are_ambiguous(tmp_path):
    rows = [list(ROWS[0]), list(ROWS[0].values())]
    path = workbook(tmp_path / "a.xlsx", rows, lambda sheet: sheet.parent.copy_worksheet(sheet))
    with pytest.raises(CvqaError, match=r"several sheets \('Data', 'Data Copy'\)"):
        read(path)


CELL = st.text(st.sampled_from(list("ab 01,;|\t\"'\n\\é€?")), min_size=1, max_size=12).filter(
    lambda text: text == text.strip()
)


@settings(max_examples=100)
@given(
    cells=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(list(ROWS[0])),
)
def test_any_text_survives_any_dialect(
    tmp_path_factory, cells, delimiter, encoding, ending, quoting, order
):
    rows = [{**ROWS[0], "question": question, "answer": answer} for question, answer in cells]
    rows = [{key: row[key] for key in order} for row in rows]
    text = csv_text(rows, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    path = write(tmp_path_factory.getbasetemp() / "dialect.csv", text.encode(encoding))
    assert content(read(path)) == [("read", "pics/0.png", q, [a]) for q, a in cells]


@settings(max_examples=150)
@given(name=st.sampled_from(list(SAVED)), start=st.integers(0, 600), junk=st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, name, start, junk):
    path = write(tmp_path_factory.getbasetemp() / name, SAVED[name])
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + junk + whole[start + 3 :])
    try:
        dataset = read(path)
        named = {problem.file for problem in dataset.log.problems}
        named |= {str(record.source.path) for record in dataset.records}
    except CvqaError as error:
        named = {str(error)[: len(str(path))]}
    assert named == {str(path)}


@pytest.mark.parametrize(
    ("header", "cells", "answers"),
    [
        ("answers", "red|dark red| 2.0", ["red", "dark red", "2"]),
        ("answers", '"[""red"", 2]"', ["red", "2"]),
        ("answers", "\"['None', 'red']\"", ["None", "red"]),
        ("answers", "['red' 'blue']", ["red", "blue"]),
        ("answers", "\"[{'answer': 'red', 'answer_id': 1}]\"", ["red"]),
        ("answer_10,Answer 2,answer1,answer3", "c,b,a,", ["a", "b", "c"]),
        ("answer,answer2", "a,b", ["a", "b"]),
        ("answer,answers", "a,b|c", ["b", "c"]),
        ("answer", "red|blue", ["red|blue"]),
        ("answer", "[unclear]", ["[unclear]"]),
        ("answer", '"Stop" sign', ['"Stop" sign']),
    ],
)
def test_one_answer_or_many(tmp_path, header, cells, answers):
    path = write(tmp_path / "a.csv", f"image,question,{header}\na.png,What?,{cells}\n")
    assert read(path).records[0].answers == answers


def test_a_likely_separator_of_answers_is_pointed_out(tmp_path):
    path = write(tmp_path / "a.csv", "image,question,answers\na.png,What?,red;blue\n")
    assert any("stream.list_separator to ';'" in line for line in read(path).log.warnings)
    assert read(path, list_separator=";").records[0].answers == ["red", "blue"]


def test_any_column_can_be_named(tmp_path):
    row = {"Bild": "a.png", "Frage": "Was?", "task": "rot", "m": {"art": "Farbe"}, "id": 1}
    path = write(tmp_path / "a.json", [row | {"choices": ["rot", "blau"]}])
    names = {"image": "bild", "question": "Frage", "answer": "task", "task": "m.art", "id": ""}
    dataset = read(path, columns=names)
    assert content(dataset) == [("farbe", "a.png", "Was?", ["rot"])]
    assert (dataset.records[0].id, dataset.records[0].options) == (None, ["rot", "blau"])
    with pytest.raises(CvqaError, match=r"no column 'organ', which stream\.columns\.task names"):
        read(path, columns=names | {"task": "organ"})


def test_every_bad_row_is_listed_by_its_spreadsheet_number(tmp_path):
    lines = [
        "A title",
        "image,question,answer,task,split",
        'a.png,"Two\nlines?",yes,t,train',
        "",
        "a.png,,yes,t,train",
        "a.png,What?, ,t,train",
        ",What?,yes,t,train",
        "a.png,What?,yes,,train",
        "a.png,What?,yes,t,holdout",
        "a.png,What?,yes,t,",
        "a.png,Red, or blue?,yes,t,train",
        f"a.png,{'x' * 10_001},yes,t,train",
        "a.png,What?,#DIV/0!,t,train",
    ]
    dataset = read(write(tmp_path / "a.csv", "\n".join(lines)))
    assert [record.row for record in dataset.records] == [3]
    assert [(problem.row, problem.kind) for problem in dataset.log.sorted_problems()] == [
        *[(5, "no question"), (6, "no answer"), (7, "no image"), (8, "no task")],
        *[(9, "unknown split"), (10, "no split"), (11, "too many cells"), (12, "too long")],
        (13, "spreadsheet error"),
    ]


def test_json_may_group_its_records_by_split(tmp_path):
    path = write(tmp_path / "a.json", {"train": ROWS[:1], "dev": ROWS[1:2], "test": ROWS[2:4]})
    assert [record.split for record in read(path).records] == ["train", "val", "test", "test"]


def test_bad_json_lines_do_not_stop_the_others(tmp_path):
    good = json.dumps(ROWS[0] | {"question": "a\u2028b"}, ensure_ascii=False)
    odd = [json.dumps(ROWS[0] | {"answer": answer}) for answer in ({"a": 1}, "\ud800")]
    dataset = read(write(tmp_path / "a.jsonl", "\n".join([good[:-9], good, "", "[1]", *odd])))
    assert [record.question for record in dataset.records] == ["a\u2028b"]
    assert list(problems(dataset)) == [1, 4, 5, 6]


REFUSED = {
    "empty.csv": (" \n", "is empty"),
    "header-only.csv": (HEADER, "has no questions"),
    "no-header.csv": (BODY, "has no question or image or answer column"),
    "twice.csv": ("image,question,answer,Answer\na,b,c,d", "several answer columns"),
    "choices.csv": ("image,question,answer,answer1,answer2\na,b,c,d,e", "answers or options"),
    "open-quote.csv": (HEADER + 'a.png,"What,1,t\nb.png,Why,2,t\n', "row 2: a quote"),
    "stray-quotes.csv": (HEADER + 'a.png,"What,1,t\nb.png,Is it 12",2,t\n', "row 2: a quote"),
    "cyrillic.csv": ((HEADER + "a.png,Сколько,1,t").encode("cp1251"), "line 2.*stream.encoding"),
    "mixed.csv": (CLEAN.encode() + "a.png,é,1,t".encode("cp1252"), "line 12.*stream.encoding"),
    "binary.csv": (bytes(range(256)) * 4 + bytes(400), "not a text"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(64), "Save it as xlsx"),
    "cut.xlsx": (b"PK\x03\x04" + bytes(64), "not a readable xlsx"),
    "cut.parquet": (b"PAR1" + bytes(64), "damaged"),
    "cut.csv.gz": (SAVED["packed.csv.gz"][:-20], "damaged"),
    "pointer.csv": ("version https://git-lfs.example/spec/v1\n", "git lfs pull"),
    "cut.json": (SAVED["list.json"][:-20], "line .*not valid JSON"),
    "key-twice.json": ('[{"question": "a", "question": "b"}]', "'question' appears twice"),
    "rivals.json": ({"a": ROWS, "b": ROWS}, "several lists of questions"),
    "deep.json": ("[" * 100_000, "nested more than 64"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_or_ambiguous_file_is_refused_with_its_cause(tmp_path, name):
    data, cause = REFUSED[name]
    with pytest.raises(CvqaError, match=f"{name}.*{cause}"):
        read(write(tmp_path / name, data))


def test_another_encoding_can_be_named(tmp_path):
    path = write(tmp_path / "a.csv", REFUSED["cyrillic.csv"][0])
    assert read(path, encoding="cp1251").records[0].question == "Сколько"
    with pytest.raises(CvqaError, match="not a known encoding"):
        read(path, encoding="klingon")


def test_brackets_in_text_are_not_nesting(tmp_path):
    question = '\\"' + "[" * 100 + "\\"
    path = write(tmp_path / "a.json", [ROWS[0] | {"question": question}] * 2)
    assert read(path).records[1].question == question


def test_archives_are_refused_before_they_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**20)
    filler = " " * 2**21
    write(tmp_path / "a.csv.gz", gzip.compress(filler.encode()))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", filler)
    pq.write_table(pa.table({"question": [filler]}), tmp_path / "a.parquet")
    for name in ("a.csv.gz", "a.xlsx", "a.parquet"):
        with pytest.raises(CvqaError, match=f"{name} unpacks to over 1 MiB"):
            read(tmp_path / name)
