"""What every method owes the comparison. One added to params.py is tested here at once."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch

from cvqa.baselines.batch import examples
from cvqa.baselines.params import METHODS
from cvqa.core.errors import CvqaError
from cvqa.metrics.accuracy import vqa_score
from cvqa.storage import kinds, layout
from cvqa.testing import check_baseline_here
from tests.baselines.support import TASKS, make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")


@pytest.fixture
def forget_steps(in_smoke_project, tmp_path_factory, monkeypatch):
    """Hides the stored steps and answers from here on, but not the trunk's states."""

    def forget():
        folder = str(tmp_path_factory.mktemp("steps"))
        for name in ("BASELINES", "BASELINE_ANSWERS"):
            monkeypatch.setattr(
                kinds, name, dataclasses.replace(getattr(kinds, name), folder=folder)
            )

    return forget


def disguised(task):
    hidden = copy.copy(task)
    hidden.name = hidden.references = None
    return hidden


def on(name, kind):
    """Of the methods that touch no layer themselves, one stands for all on the other backbones."""
    quick = kind == "blip" or name in ("er", "clt", "dualprompt", "inflora", "ranpac", "vqacl")
    return pytest.param(name, kind, marks=[] if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "kind"), [on(name, kind) for name in METHODS for kind in ("blip", "vilt", "flava")]
)
def test_a_method_learns_and_answers_every_held_out_row(name, kind, projects, monkeypatch):
    monkeypatch.chdir(projects[kind])
    tasks = TASKS[:2]
    run = make_run(name, tasks=tasks)
    answers = run.predictions().to_pandas()
    rows = pd.concat(pd.read_parquet(layout.task_file(t)).assign(task=t) for t in tasks)
    rows = rows[rows["split"] != "train"].merge(answers, on=["task", "id"], validate="1:1")
    assert len(rows) == len(answers) > 0
    assert rows["probability"].between(0, 1, inclusive="right").all()
    official = [vqa_score(row.answer, list(row.answers)) for row in rows.itertuples()]
    np.testing.assert_allclose(rows["score"], official, atol=1e-6)
    tested = answers[answers["split"] == "test"]
    assert (np.isnan(np.stack(tested["step_scores"])[:, 0]) == (tested["task"] == "color")).all()

    untrained = snapshot(make_run(name, tasks=tasks)._method.body())
    method = run.method_after(0 if name == "joint" else 1)
    assert [key for key, weight in method.body().items() if weight.equal(untrained[key])] == []
    assert run.record()["trained_parameters"] > sum(map(torch.numel, untrained.values())) > 0

    mixed = examples([run.task(task) for task in tasks], "test")[::3]
    with torch.no_grad():
        together, alone = method.predict(mixed), [method.predict([one]) for one in mixed]
        blind = method.predict([(disguised(task), row) for task, row in mixed])
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=1e-3)
    assert blind.equal(together)


@pytest.mark.parametrize("name", METHODS)
def test_our_own_keep_the_contract(name, in_smoke_project):
    check_baseline_here(name, {"width": 64} if name == "ranpac" else {})


def test_a_finished_run_loads_no_backbone_and_a_damaged_step_is_trained_again(forget_steps):
    forget_steps()
    first = make_run("er")
    expected = snapshot(first.method_after(2).weights())
    first.predictions()
    again = make_run("er")
    again._open_cache = lambda: pytest.fail("the backbone was loaded")
    again.predictions(), again.record()

    for step in (1, 2):
        path = first._checkpoint(step)
        path.write_bytes(path.read_bytes()[:100])
    mended = make_run("er")
    torch.testing.assert_close(snapshot(mended.method_after(2).weights()), expected, atol=0, rtol=0)
    assert mended.steps_trained == 2


def test_memory_keeps_to_its_budget_and_no_dropped_row_returns(in_smoke_project):
    run = make_run("er", "router={buffer: 20, calibration_share: 0.4}")
    first, second, third = (run.step(number) for number in range(3))
    assert [len(step.remembered) for step in (first, second, third)] == [0, 12, 12]
    assert second.memory == {"exist": first.to_remember}
    assert third.memory == {"exist": first.to_remember[:6], "color": second.to_remember}
    assert {task.splits[row] for task, row in third.remembered} == {"train"}
    assert make_run("ewc").step(2).memory == {}


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "blip") for name in METHODS] + [("clt", "vilt"), ("ewc", "flava")],
)
def test_the_whole_backbone_can_train(name, kind, projects, monkeypatch):
    monkeypatch.chdir(projects[kind])
    run = make_run(name, "baselines.train=backbone", tasks=TASKS[:2])
    model = run.method_after(0 if name == "joint" else 1).backbone
    stock = run._open_cache().backbone
    moved = [
        not model.feed_forward(now).weight.equal(stock.feed_forward(then).weight)
        for now, then in zip(
            *([*b.image_layers, *b.joint_layers] for b in (model, stock)), strict=True
        )
    ]
    frozen = name in ("dualprompt", "inflora")
    assert moved == [not frozen] * len(moved)
    assert run.record()["train"] == ("adapters" if frozen else "backbone")


@pytest.mark.parametrize("name", ["naive", "vqacl"])
def test_early_stopping_takes_back_all_that_worse_epochs_changed(name, forget_steps, monkeypatch):
    forget_steps()
    run = make_run(name, "expert={epochs: 9, patience: 2, reserved_share: 0}")
    states = []

    def best_after_one_epoch(pairs, loss):
        assert sum(len(logits) for logits, _ in pairs) == len(run.step(0).val) > 0
        states.append(snapshot(run._method.weights() | run._method.kept))
        return {"loss": abs(len(states) - 2)}

    monkeypatch.setattr("cvqa.baselines.training.validation", best_after_one_epoch)
    method = run.method_after(0)
    assert len(states) == 4
    torch.testing.assert_close(method.weights() | method.kept, states[1], atol=0, rtol=0)
    assert not any(states[3][key].equal(states[1][key]) for key in method.kept)


def test_divergence_is_an_error_that_says_what_to_change(in_smoke_project):
    with pytest.raises(CvqaError, match="naive: exist diverged: lower its pace"):
        make_run("naive", "baselines.naive.pace=1e30", "expert.weight_decay=0.01").record()


@pytest.mark.parametrize("name", ["naive", "ldam", "er_gcl", "clt", "ranpac"])
@pytest.mark.parametrize(("setting", "slots"), [("true", 4), ("false", 0)])
def test_every_head_has_the_proposals_that_the_experts_have(name, setting, slots, in_smoke_project):
    run = make_run(name, f"expert.use_proposals={setting}", tasks=TASKS[:1])
    method = run.method_after(0)
    with torch.no_grad():
        logits = method.predict(examples([run.task(TASKS[0])], "test"))
    proposed = logits[:, len(method.head.vocabulary) :]
    assert (proposed.shape[1], bool(proposed.isfinite().any())) == (slots, slots > 0)
