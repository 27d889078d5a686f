import csv
import io

import pytest

from cvqa.core.escaping import markdown_text
from cvqa.report.formats import comma_separated, latex, markdown
from cvqa.report.table import Number, Table

TABLE = Table(
    "example",
    "50% & more",
    "A caption.",
    ["Task", "Mean", "Gain"],
    [
        ["[a]|b_c\n\\{x}~^$#", Number(1234.56, 1, spread=0.25), None],
        ["=SUM(A1)", Number(-0.01, 1), Number(-2, 1, signed=True, low=-3.04, high=0.5)],
    ],
)


def test_markdown_keeps_each_row_on_one_line_with_its_own_cells():
    assert markdown(TABLE).splitlines()[4:] == [
        r"| Task                    |          Mean |              Gain |",
        r"| ----------------------- | ------------: | ----------------: |",
        r"| \[a\]\|b_c \\{x}\~^\$\# | 1,234.6 ± 0.2 |                   |",
        r"| =SUM(A1)                |           0.0 | -2.0 [-3.0, +0.5] |",
    ]


def test_markdown_text_holds_no_markup():
    assert markdown_text("<b>*a* __b__ c_d `e`") == r"\<b\>\*a\* \_\_b\_\_ c_d \`e\`"
    assert markdown_text("# http://a.example www.b") == r"\# http\://a.example www\.b"


def test_csv_keeps_numbers_as_numbers():
    assert list(csv.reader(io.StringIO(comma_separated(TABLE)))) == [
        ["Task", "Mean", "Mean sd", "Gain", "Gain low", "Gain high"],
        ["[a]|b_c \\{x}~^$#", "1234.56", "0.25", "", "", ""],
        ["'=SUM(A1)", "-0.01", "", "-2", "-3.04", "0.5"],
    ]


@pytest.mark.parametrize("text", ["=1+1", "\uff1d1+1", "+1+1", "-a", "@a", "\t=1", "\r\n =1"])
def test_csv_text_is_never_a_formula(text):
    written = comma_separated(Table("", "", "", [text], [[text]]))
    assert [line[0] for line in written.splitlines()] == ["'", "'"]


def test_latex_escapes_text_and_sets_numbers_as_mathematics():
    lines = latex(TABLE).splitlines()
    assert r"\caption{50\% \& more. A caption.}" in lines
    assert lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")] == [
        r"{[}a{]}\textbar{}b\_c \textbackslash{}\{x\}\textasciitilde{}\textasciicircum{}\$\# & "
        r"$1{,}234.6 \pm 0.2$ &  \\",
        r"=SUM(A1) & $0.0$ & $-2.0\ [-3.0, +0.5]$ \\",
    ]
