import json
from collections import Counter

import pytest

from cvqa.choice.data_params import ChoiceDataParams, choice_source_paths
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.data.parsing.questions import read_questions
from cvqa.data.rows import read_image_paths
from tests.choice.published_sets import OPTIONS, SIZE, WRITERS, answers, build, right, split_of
from tests.data.samples import params, read
from tests.data.test_check import run

CATEGORIES = {
    "aokvqa": {"aokvqa"},
    "visual7w": {"what", "why"},
    "iconqa": {"counting", "time"},
    "vmcbench": {"VQAv2", "MMStar"},
    "mrag_bench": {"Obstruction", "Temporal", "Others"},
}
LEFT_OUT = {
    "aokvqa": {"no answer given": 1},
    "vmcbench": {"no answer given": 1},
    "iconqa": {"IconQA problem without text choices": 2},
}
each_set = pytest.mark.parametrize("name", CATEGORIES)


@each_set
def test_a_published_folder_is_recognised_and_read(tmp_path, name):
    WRITERS[name](tmp_path / "in")
    rows, summary = build(tmp_path / "in", tmp_path / "out")
    assert answers(rows) == {f"{number}?": right(number) for number in range(SIZE)}
    assert all(sorted(row["options"]) == sorted(OPTIONS) and not row["derived"] for row in rows)
    assert {row["category"] for row in rows} == CATEGORIES[name]
    assert (summary["sets"][name]["format"], summary["left_out"]) == (name, LEFT_OUT.get(name, {}))
    paths = read_image_paths(tmp_path / "out")
    assert {row["image"] for row in rows} == {file_digest(path) for path in paths.values()}
    if name in ("visual7w", "iconqa"):
        assert all(row["split"] == split_of(int(row["question"][:-1])) for row in rows)


@each_set
def test_check_recognises_it(tmp_path, name):
    WRITERS[name](tmp_path)
    result = run(tmp_path, "--images", tmp_path, "--json")
    survey = json.loads(result.stdout)
    survey = survey.get("choice", survey)
    assert (result.exit_code, survey["format"], survey["ready"]) == (0, name, True)
    assert (survey["questions"], survey["images"], survey["options"]) == (SIZE, SIZE, {"4": SIZE})
    assert survey["answers"] == Counter(map(right, range(SIZE)))
    assert survey["tasks"].keys() == {category.lower() for category in CATEGORIES[name]}
    text = run(tmp_path, "--choice").stdout
    assert text.startswith(f"30 multiple-choice questions on 30 images (format: {name})")


@each_set
def test_prediction_sees_the_options_that_training_does(tmp_path, name):
    path = WRITERS[name](tmp_path / "in")
    trained = {row["question"]: row["options"] for row in build(path.parent, tmp_path / "out")[0]}
    asked = list(read_questions(path))
    assert len(asked) >= 20
    for question in asked:
        assert (question.problem, question.options) == (None, trained[question.question])


def test_visual7ws_answer_has_no_fixed_place(tmp_path):
    rows, _ = build(WRITERS["visual7w"](tmp_path / "in"), tmp_path / "out")
    assert {row["answer"] for row in rows} == {0, 1, 2, 3}


def test_a_list_of_published_sets_gives_a_set_each_and_groups_for_mrag_bench(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name)
    rows, summary = build([tmp_path / name for name in WRITERS], tmp_path / "out", balanced=False)
    assert list(summary["sets"]) == list(WRITERS)
    assert len({row["id"] for row in rows}) == 5 * SIZE
    assert {row["category"]: row["group"] for row in rows if row["group"]} == {
        "Obstruction": "Perspective",
        "Temporal": "Transformative",
        "Others": "Others",
    }


def test_a_file_without_answers_is_never_read_as_a(tmp_path):
    WRITERS["vmcbench"](tmp_path / "in")
    with pytest.raises(CvqaError, match=r"No question in .*VMCBench_TEST\.tsv has an answer"):
        build(tmp_path / "in/VMCBench_TEST.tsv", tmp_path / "out")


def test_a_header_in_another_case_is_still_recognised(tmp_path):
    path = WRITERS["vmcbench"](tmp_path)
    header, _, rest = path.read_text().partition("\n")
    path.write_text(f"{header.swapcase()}\n{rest}")
    assert json.loads(run(path, "--json").stdout)["format"] == "vmcbench"


def test_iconqas_other_files_are_sources(tmp_path):
    paths = choice_source_paths(params(WRITERS["iconqa"](tmp_path)), ChoiceDataParams())
    names = Counter(path.name for path in paths)
    assert names == {
        "problems.json": 1,
        "pid2skills.json": 1,
        "pid_splits.json": 1,
        "image.png": 30,
    }


def test_a_stream_that_uses_no_options_takes_direct_answers_and_letters(tmp_path):
    for name, answer in (("aokvqa", ["kitten"] * 10), ("vmcbench", ["A"])):
        dataset = read(WRITERS[name](tmp_path / name), use_options=False)
        assert (dataset.formats, dataset.records[0].answers) == (["table"], answer)
    assert dataset.records[0].options is None


def test_real_aokvqa(real_data, tmp_path):
    rows, _ = build(real_data / "aokvqa", tmp_path)
    assert Counter(row["answer"] for row in rows) == {0: 15, 1: 21, 2: 13, 3: 18}
    survey = json.loads(run(real_data / "aokvqa/full_no_images", "--choice", "--json").stdout)
    assert survey["options"] == {"3": 8, "4": 1137}  # seven repeat a choice, one has a blank


def test_real_daquar(real_data, tmp_path):
    rows, _ = build(real_data / "daquar/questions.csv", tmp_path)
    assert Counter(row["split"] for row in rows) == {"train": 4057, "val": 1000, "test": 1738}
    assert all(row["derived"] and len(set(row["options"])) == 4 for row in rows)
