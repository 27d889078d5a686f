"""What every kind of expert promises."""

from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest

from cvqa.experts.expert import ask, load_expert, new_expert, train_expert
from cvqa.experts.opinion import Opinion
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.project import Project
from cvqa.storage import layout
from cvqa.storage.files import read_json
from tests.experts.support import LOOKING, WRITER, small_project

pytestmark = pytest.mark.xdist_group("expert contract")
COLOR = "stream.tasks=[color]"
KINDS = {
    "lora": ([], [COLOR]),
    "generative": ([], [COLOR, f"expert_by_task.color={WRITER}"]),
    "cogr": (["cogr"], ["mixture={hidden: 8, epochs: 1, min_steps: 0}"]),
    LOOKING: ([], [COLOR, f"expert.kind={LOOKING}"]),
}
OPTIONS = ["blue", "dark red", "green", "red"]


class Case:
    """The expert that the pipeline trained, and another that had another seed."""

    def __init__(self, kind, folder):
        presets, settings = KINDS[kind]
        run_pipeline(small_project(folder, *settings, presets=presets), last="expert")
        project = Project()
        [name] = project.params.stream.tasks
        self.config, self.params = project.params.expert_config(name), project.params.for_task(name)
        self.backbone = project.cache(self.config.backbone).backbone
        self.task = project.task(name, self.config.backbone, self.params.expert)
        self.folder, self.rows = layout.EXPERTS / name, self.task.rows("test")[:6]
        self.expert = self.load(self.folder)
        self.other = self.load(self.train(folder / "other", seed=1))

    def train(self, folder, seed):
        self.task.params = self.params.expert.model_copy(update={"seed": seed})
        own = {"seed": seed} if "seed" in self.config.settings else {}
        config = self.config.model_copy(update={"settings": self.config.settings | own})
        train_expert(new_expert(config, self.backbone), self.task, folder)
        return folder

    def load(self, folder):
        return load_expert(folder, self.config, self.backbone)

    def ways(self, places):
        """The same rows as they stand, and with options if they have none."""
        yield (questions := self.task.questions([self.rows[at] for at in places]))
        if not self.expert.needs_options:
            questions[0].encoding.proposals = [[]] * len(places)  # None ranks these options.
            yield [replace(question, options=OPTIONS) for question in questions]


@pytest.fixture(scope="module", params=KINDS)
def case(request, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("expert")):
        found = Case(request.param, folder)
        assert found.config.kind == request.param
        yield found


def shares(expert, opinion):
    return [dict(opinion.shares(row, expert.vocabulary)) for row in range(len(opinion.slots))]


def alike(rows):
    return [pytest.approx(row, rel=1e-2, abs=1e-7) for row in rows]


def test_training_repeats_itself_and_records_its_task(case, tmp_path):
    again = case.train(tmp_path / "again", seed=0)
    assert layout.expert_digest(again) == layout.expert_digest(case.folder)
    assert read_json(again / "expert.json")["task"] == case.task.name


def test_probabilities_sum_to_at_most_1_and_among_options_to_1(case):
    for questions in case.ways(range(6)):
        [opinion] = ask([(case.expert, questions)])
        direct = case.expert.choose if questions[0].options else case.expert.answer
        np.testing.assert_array_equal(direct(questions).logits, opinion.logits)
        for question, row, slots in zip(
            questions, shares(case.expert, opinion), opinion.slots, strict=True
        ):
            assert 0 < sum(row.values()) <= 1.002
            if question.options:
                assert list(slots) == list(question.options)
                assert sum(row.values()) == pytest.approx(1, abs=1e-5)


def test_asking_together_equals_asking_alone(case):
    for questions in case.ways(range(6)):
        parts = [(case.expert, questions[:4]), (case.other, questions[:1:-1])]
        for (expert, own), together in zip(parts, ask(parts), strict=True):
            assert shares(expert, together) == alike(shares(expert, *ask([(expert, own)])))


def test_other_rows_of_a_batch_change_nothing(case):
    for whole, few in zip(case.ways(range(6)), case.ways([4, 1]), strict=True):
        among, apart = (shares(case.expert, *ask([(case.expert, own)])) for own in (whole, few))
        assert apart == alike([among[4], among[1]])


def test_a_cell_keeps_what_it_says(case):
    for questions in case.ways(range(6)):
        [opinion], size = ask([(case.expert, questions)]), len(case.expert.vocabulary)
        kept = Opinion.from_table(opinion.to_table(size), size)
        np.testing.assert_array_equal(kept.logits, opinion.rounded(size).logits)
