import pyarrow as pa
import pyarrow.parquet as pq

from cvqa.data.params import Columns
from cvqa.data.parsing.questions import QuestionRow, read_questions
from tests.data.samples import png, write


def test_each_row_gives_a_question_or_its_problem(tmp_path):
    image = write(tmp_path / "pics/a.png", png(0))
    text = "id;Bild;question;answer;answer\n007;a.png;Why?\n2;b.png;How?\n3;a.png;\n"
    path = write(tmp_path / "text/ask.csv", text)
    first, *bad = read_questions(path, [image.parent], Columns(image="Bild", task="organ"))
    assert first == QuestionRow(row=2, id="007", image=image, image_name="a.png", question="Why?")
    assert [(question.id, question.problem) for question in bad] == [
        ("2", f"{path}, row 3: image 'b.png' is not in {image.parent}"),
        ("3", f"{path}, row 4: has no question"),
    ]


def test_a_vqa_questions_file_keeps_integer_ids(tmp_path):
    image = write(tmp_path / "test2015/COCO_test2015_000000000042.jpg", png(0))
    asked = [{"question_id": 42001, "image_id": 42, "question": "Why?"}]
    path = write(tmp_path / "questions.json", {"data_subtype": "test-dev2015", "questions": asked})
    assert [(question.id, question.image) for question in read_questions(path)] == [(42001, image)]


def test_images_held_in_the_file_come_as_bytes(tmp_path):
    rows = [{"image": {"bytes": png(0), "path": None}, "question": "Why?", "choices": ["a", "b"]}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "ask.parquet")
    (question,) = read_questions(tmp_path / "ask.parquet")
    assert question == QuestionRow(row=1, image=png(0), question="Why?", options=["a", "b"])
