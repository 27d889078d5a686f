"""Excel workbooks are read as they are shown."""

import datetime

import openpyxl
import pytest

from cvqa.core.errors import CvqaError
from cvqa.data.readers import excel
from tests.data.sample_table import EXPECTED, ROWS
from tests.data.samples import content, problems, read, warnings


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


ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'
SHOWN = [
    (2.5, "0.00", "2.50"),
    (2, "0.0", "2.0"),
    (2.675, "0.00", "2.68"),
    (2.5, "0", "3"),
    (-0.001, "0.00", "0.00"),
    (0.5, "#.0#", ".5"),
    (1234567, "#,##0", "1,234,567"),
    (-4.99, '"$"#,##0.00', "-$4.99"),
    (4.5, r"#,##0.00\ [$€-407]", "4.50 €"),
    (4.5, "£0.00", "£4.50"),
    (-1200, "#,##0_);[Red](#,##0)", "(1,200)"),
    (-5, "0.00;[Red]0.00", "-5.00"),
    (-5, '"$"#,##0_);[Red]"$"#,##0', "-$5"),
    (-0.05, "0%;[Red]0%", "-5%"),
    (1200, ACCOUNTING, "$1,200.00"),
    (3, "+0;-0;0", "+3"),
    (0, '"yes";;"no"', "no"),
    (0.12345, "0%", "12%"),
    (0.5, "0.0%", "50.0%"),
    (12, r"0\%", "12%"),
    (1.5, 'General" kg"', "1.5 kg"),
    (0.5, "# ?/?", "1/2"),
    (2.3333, r"#\ ??/??", "2 1/3"),
    (1.5, "?/8", "12/8"),
    (datetime.time(15, 30), "h:mm AM/PM", "3:30 PM"),
    (datetime.time(0, 5), r"[$-409]h:mm\ AM/PM;@", "12:05 AM"),
    (datetime.time(9, 5, 7), "hh:mm:ss", "09:05:07"),
]


def formatted_workbook(path, cells, column="C"):
    def fill(sheet):
        for number, (value, code, *_) in enumerate(cells, 2):
            sheet[f"{column}{number}"], sheet[f"{column}{number}"].number_format = value, code

    return workbook(path, [list(ROWS[0]), *[list(ROWS[0].values())] * len(cells)], fill)


def test_answers_are_read_as_their_format_shows_them(tmp_path):
    dataset = read(formatted_workbook(tmp_path / "a.xlsx", SHOWN))
    assert [record.answers for record in dataset.records] == [[text] for *_, text in SHOWN]


def test_a_format_that_cannot_be_shown_is_named(tmp_path):
    cells = [(5551234, "000-0000"), (1500, "0.0,"), (7, '[<10]"few";0'), (1200, "0.00E+00")]
    path = formatted_workbook(tmp_path / "a.xlsx", cells)
    assert [record.answers for record in read(path).records] == [[str(n)] for n, _ in cells]
    assert "(cells C2, C3, C4, C5)" in warnings(path)


def test_the_name_of_an_image_keeps_only_leading_zeros(tmp_path):
    path = formatted_workbook(tmp_path / "a.xlsx", [(1042, "#,##0"), (42, "0000")], column="A")
    assert [record.image_name for record in read(path).records] == ["1042", "0042"]


def test_empty_formatted_cells_cost_nothing(tmp_path, monkeypatch):
    def format_last_column(sheet):
        for number in range(1, 12):
            sheet[f"XFD{number}"].number_format = "0.00"

    rows = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
    path = workbook(tmp_path / "a.xlsx", rows, format_last_column)
    looked_at, value = [], excel._value
    monkeypatch.setattr(excel, "_value", lambda s, cell: looked_at.append(cell) or value(s, cell))
    assert content(read(path)) == EXPECTED
    assert max(cell["column"] for cell in looked_at) == 4


def test_questions_on_two_sheets_are_ambiguous(tmp_path):
    rows = [list(ROWS[0]), list(ROWS[0].values())]
    path = workbook(tmp_path / "a.xlsx", rows, lambda sheet: sheet.parent.copy_worksheet(sheet))
    with pytest.raises(CvqaError, match=r"several sheets \('Data', 'Data Copy'\)"):
        read(path)
