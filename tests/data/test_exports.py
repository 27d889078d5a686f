"""What Label Studio, forms and VLMEvalKit export."""

import base64
import json

import pytest

from cvqa.data.parsing.questions import read_questions
from tests.data.sample_chats import CHATS, EXPECTED, control, task
from tests.data.samples import (
    csv_text,
    png,
    read,
    rows_of,
    save,
    write,
)


def test_label_studios_template_with_two_annotators(tmp_path):
    (colour, _), (wheels, _) = CHATS["van.png"]
    data = {"image": "van.png", "q1": colour, "q2": wheels}
    span = {"from_name": "aspect", "type": "labels", "value": {"text": "What", "labels": ["a"]}}
    first = [span, control("answer1", "white"), control("answer2", "2")]
    tasks = [
        task(4, data, first, [control("answer1", "cream")]),
        task(5, data | {"q2": ""}, predictions=[{"result": first}]),
    ]
    tasks[0]["annotations"].append({"result": first, "was_cancelled": True})
    dataset = read(save(tmp_path / "a.json", tasks))
    assert rows_of(dataset) == [("van.png", colour, ["white", "cream"]), EXPECTED[1]]
    assert [record.id for record in dataset.records] == ["4", "4#2"]
    assert (dataset.formats, dataset.log.left_out) == (["label_studio"], {"no answer given": 1})


FORMS = {
    "any name": lambda q, a: ({"question": q}, [control("verdict", a, "choices")]),
    "typed question": lambda q, a: ({}, [control("question", q), control("answer", a)]),
    "filled in advance": lambda q, a: ({"question": q, "answer": "?"}, [control("answer", a)]),
    "only checked": lambda q, a: ({"question": q, "answer": a}, [control("ok", "y", "choices")]),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_label_studio_forms(tmp_path, form):
    tasks = []
    for number, (image, question, (answer,)) in enumerate(EXPECTED):
        data, result = FORMS[form](question, answer)
        tasks.append(task(number, {"image": image, **data}, result))
    dataset = read(save(tmp_path / "a.json", tasks))
    assert rows_of(dataset) == EXPECTED
    assert any("'ok' were not read" in w for w in dataset.log.warnings) == (form == "only checked")


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_label_studios_brief_export_has_a_row_for_each_annotator(tmp_path, suffix):
    asked = {"id": 1, "image": "van.png", "question": "What colour is it?"}
    rows = [asked | {"answer": a, "annotator": n, "annotation_id": n} for n, a in enumerate("xy")]
    path = write(tmp_path / f"a{suffix}", rows if suffix == ".json" else csv_text(rows))
    assert rows_of(read(path)) == [("van.png", asked["question"], ["x", "y"])]


VALUES = [
    ({"choices": ["red", "blue"]}, ["blue, red"]),
    ({"number": -3}, ["-3"]),
    ({"text": ["cup", "mug"]}, ["cup", "mug"]),
    ({"taxonomy": [["bird", "gull"]]}, ["bird > gull"]),
    ({"datetime": "2031-05-04"}, ["2031-05-04"]),
]


@pytest.mark.parametrize(("value", "answers"), VALUES)
def test_every_export_gives_a_control_the_same_answer(tmp_path, value, answers):
    data = {"image": "van.png", "question": "What?"}
    brief = data | {"id": 1, "annotator": 1, "annotation_id": 1}
    exports = {
        "full.json": [task(1, data, [{"from_name": "answer", "value": value}])],
        "brief.json": [brief | {"answer": value}],
        "brief.csv": csv_text([brief | {"answer": json.dumps([value])}]),
    }
    for name, export in exports.items():
        assert rows_of(read(write(tmp_path / name, export))) == [("van.png", "What?", answers)]


def test_a_form_that_was_only_filled_in_advance_has_no_answer(tmp_path):
    data = {"image": "van.png", "question": "What?", "label": "a guess"}
    tasks = [task(1, data, [control("label", "van", "choices")]), task(2, data)]
    assert rows_of(read(save(tmp_path / "a.json", tasks))) == [("van.png", "What?", ["van"])]


def numbered(tmp_path, header):
    cells = [
        ",".join([image, *(text for turn in turns for text in turn)])
        for image, turns in CHATS.items()
    ]
    return write(tmp_path / "a.csv", "\n".join([f"image,{header}", *cells]))


@pytest.mark.parametrize(
    "header",
    ["q1,answer1,q2,answer2", "Question 1,A1,Question 2,A2", "question,answer,question2,answer2"],
)
def test_numbered_questions_each_have_their_answer(tmp_path, header):
    path = numbered(tmp_path, header)
    assert rows_of(read(path)) == EXPECTED
    assert [row.question for row in read_questions(path)] == [row[1] for row in EXPECTED]


@pytest.mark.parametrize(
    ("header", "columns", "unread"),
    [
        ("q1,answer1,q2,answer2", {"question": "q1"}, "'q2', 'answer2'"),
        ("q1,answer1,q2,answer2", {"question": "q1", "answer": "answer1"}, "'q2'"),
        ("question,answer,question2,note", {}, "'question2'"),
    ],
)
def test_numbered_questions_that_are_not_read_are_named(tmp_path, header, columns, unread):
    dataset = read(numbered(tmp_path, header), columns=columns)
    assert rows_of(dataset) == [EXPECTED[0], EXPECTED[2]]
    assert any(f"were not read: {unread}." in sentence for sentence in dataset.log.warnings)


def test_vlmevalkit_rows_point_at_the_row_that_holds_their_image(tmp_path):
    one, two = (base64.b64encode(png(number)).decode() for number in (1, 2))
    cells = {10: one, 11: "10", 12: "13", 13: two, 14: str([one, two]), 15: "14", 16: ""}
    rows = [{"index": n, "image": c, "question": "Why?", "answer": "x"} for n, c in cells.items()]
    path = write(tmp_path / "a.tsv", csv_text(rows, delimiter="\t"))
    dataset = read(path)
    first, same, other, _ = (record.image for record in dataset.records)
    assert first == same != other
    assert dataset.log.left_out == {"several images": 2, "no image": 1}
    assert {record.id for record in dataset.records} == {None}
    asked = [(row.id, row.image) for row in read_questions(path)]
    assert asked[:4] == [("10", png(1)), ("11", png(1)), ("12", png(2)), ("13", png(2))]
