import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest
from PIL import Image

from cvqa.data.params import ScenesParams
from cvqa.data.scenes.drawing import draw_scene
from cvqa.data.scenes.generate import annotate, write_scenes
from cvqa.data.scenes.questions import TASKS, ask_questions
from cvqa.data.scenes.world import COLORS, DOMAINS, PLACES, SHAPES, Figure, Scene, sample_scene

SMALL = ScenesParams(images=40, size=32)


def read(table):
    return [json.loads(line) for line in table.read_text().splitlines()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_scenes(SMALL, tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def asked():
    random = Random(0)
    scenes = [sample_scene(random) for _ in range(400)]
    return [(scene, question) for scene in scenes for question in ask_questions(scene, 8, random)]


def test_layout(table):
    rows = read(table)
    assert len({row["id"] for row in rows}) == len(rows) == 320
    assert list(rows[0]) == ["id", "image", "question", "answers", "task", "domain"]
    assert {len(row["answers"]) for row in rows} == {10}
    assert {row["domain"] for row in rows} == set(DOMAINS)
    paths = {table.parent / row["image"] for row in rows}
    assert len({path.read_bytes() for path in paths}) == 40
    with Image.open(paths.pop()) as image:
        assert (image.size, image.mode) == ((32, 32), "RGB")


def test_every_image_is_in_every_task_so_any_split_by_image_is(table):
    tasks = defaultdict(set)
    for row in read(table):
        tasks[row["image"]].add(row["task"])
    assert all(found == set(TASKS) for found in tasks.values())


def test_another_process_writes_the_same_bytes(table, tmp_path):
    code = (
        "import sys, pathlib; from cvqa.data.scenes.generate import ScenesParams, write_scenes; "
        f"write_scenes({SMALL!r}, pathlib.Path(sys.argv[1]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, check=True)
    assert contents(tmp_path) == contents(table.parent)


def test_fewer_images_are_a_prefix_and_leave_no_old_files(table, tmp_path):
    reseeded = read(write_scenes(ScenesParams(images=5, size=16, seed=1), tmp_path))
    assert reseeded != read(table)[:40]
    assert read(write_scenes(ScenesParams(images=3, size=16), tmp_path)) == read(table)[:24]
    assert len(list((tmp_path / "images").iterdir())) == 3


@pytest.mark.parametrize("domain", DOMAINS)
def test_each_figure_is_drawn_in_its_place_and_colour(domain):
    for shape, color, (place, (x, y)) in zip(SHAPES, COLORS, [*PLACES.items()] * 2, strict=True):
        image = draw_scene(Scene((Figure(shape, color, place),), domain), 100, Random(0))
        inside = (round(100 * x) - 8 * (shape == "crescent"), round(100 * y))
        assert np.allclose(image.getpixel(inside), COLORS[color], rtol=0.13)


def fitting(scene, phrase):
    name, _, place = phrase.partition(" in the ")
    words = {re.sub(r"(?<=ss)es$|(?<!s)s$", "", word) for word in name.split()}
    return [
        figure
        for figure in scene.figures
        if words <= {figure.shape, figure.color, "object"} and place in ("", figure.place)
    ]


def only(figures):
    [figure] = figures
    return figure


@pytest.mark.parametrize(
    ("pattern", "answer"),
    [
        (r"Is there an? (.+)\?", lambda found: "yes" if found else "no"),
        (r"How many (.+) are there\?", lambda found: str(len(found))),
        (r"What color is the (.+)\?", lambda found: only(found).color),
        (r"What shape is the (.+)\?", lambda found: only(found).shape),
        (r"Where is the (.+)\?", lambda found: only(found).place),
        (r"Which side is the (.+) on\?", lambda found: only(found).place.split()[1]),
    ],
)
def test_the_text_of_a_question_leads_to_its_answer(asked, pattern, answer):
    checks = [
        answer(fitting(scene, match[1])) == question.truth
        for scene, question in asked
        if (match := re.fullmatch(pattern, question.text))
    ]
    assert len(checks) > 30
    assert all(checks)


def test_tasks_overlap_and_answers_have_a_long_tail(asked):
    questions = [question for _, question in asked]
    assert {q.task for q in questions if q.truth == "yes"} == set(TASKS)
    filed = Counter(q.task for q in questions if q.text.startswith("How many"))
    assert 0.85 < filed["count"] / filed.total() < 0.97
    shapes = Counter(q.truth for q in questions if q.truth in SHAPES)
    assert shapes["circle"] > 3 * shapes["arrow"] > 0


def test_simulated_annotators_mostly_use_the_house_word():
    random = Random(0)
    votes = Counter(vote for _ in range(100) for vote in annotate("circle", random))
    assert set(votes) == {"disc", "circle", "round", "oval"}
    assert 850 < votes["disc"] < 950
