"""ER, DER, DER++, GEM, CVS and VQACL."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from cvqa.baselines.cvs import data_coherence, model_coherence
from cvqa.baselines.er import project
from cvqa.baselines.method import Method, gradients
from cvqa.baselines.vqacl import moved, nearest
from cvqa.experts.heads import CosineHead
from tests.baselines.support import make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")

WHOLE_MEMORY = "expert.batch_size=64"


def at_second_step(name, *settings):
    """Trained on two tasks, and given the second one's lesson again."""
    run = make_run(name, *settings)
    method, step = run.method_after(1), run.step(1)
    method.enter(step)
    return method, step


@pytest.mark.parametrize("name", ["er", "er_ldam", "er_gcl", "cvs", "vqacl", "clt"])
def test_a_batch_from_memory_joins_each_batch(name, in_smoke_project, monkeypatch):
    method, step = at_second_step(name)
    seen = []
    monkeypatch.setattr(method, "loss", lambda b: seen.extend(b) or torch.ones(()).requires_grad_())
    method.backward(step.train[:5])
    assert seen[:5] == step.train[:5]
    assert len(set(seen[5:]) & set(step.remembered)) == len(seen) - 5 == 16


def test_joint_sees_every_task_at_once_and_naive_only_the_newest(in_smoke_project):
    assert {task.name for task, _ in make_run("joint").step(0).train} == {"exist", "color", "count"}
    last = make_run("naive").step(2)
    assert {task.name for task, _ in [*last.train, *last.remembered]} == {"count"}


@pytest.mark.parametrize(("name", "beta"), [("der", 0), ("derpp", 0.7)])
def test_dark_replay_pulls_towards_the_logits_of_the_last_model(name, beta, in_smoke_project):
    settings = [WHOLE_MEMORY, f"baselines.{name}.alpha=2", "baselines.derpp.beta=0.7"]
    run = make_run(name, *settings)
    before = run.method_after(0)
    size = len(before.head.vocabulary)
    then = before.logits(run.step(1).remembered)[:, :size].detach()
    method, step = at_second_step(name, *settings)
    batch, now = step.train[:4], method.logits(step.remembered)
    drift = (now[:, :size] - then).square().mean()
    expected = Method.loss(method, batch) + 2 * drift + beta * Method.loss(method, step.remembered)
    assert drift > 1e-3
    torch.testing.assert_close(method.loss(batch), expected, atol=1e-4, rtol=1e-4)


def test_gem_on_a_hand_worked_case():
    old = torch.tensor([[0.0, 1.0]])
    agreeing, opposing = torch.tensor([1.0, 1.0]), torch.tensor([1.0, -1.0])
    assert project(agreeing, old, 0.5).equal(agreeing)
    assert project(opposing, old, 0).tolist() == pytest.approx([1, 0], abs=2e-3)
    assert project(opposing, old, 3).tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize("seed", range(10))
def test_gem_finds_the_nearest_gradient_that_meets_its_constraints(seed):
    random = np.random.default_rng(seed)
    old = random.normal(size=(4, 12))
    own = random.normal(size=12) - old[0]
    found = project(torch.tensor(own), torch.tensor(old), 0).numpy()
    solved = minimize(
        lambda g: ((g - own) ** 2).sum(), own, constraints={"type": "ineq", "fun": old.__matmul__}
    )
    np.testing.assert_allclose(found, solved.x, atol=5e-3)
    assert (old @ project(torch.tensor(own), torch.tensor(old), 0.5).numpy()).min() > -5e-3


def test_gem_leaves_a_gradient_that_opposes_no_old_task(in_smoke_project):
    method, step = at_second_step("gem", WHOLE_MEMORY)
    weights = list(method.weights().values())

    def flat(batch):
        return torch.cat([g.flatten() for g in gradients(method.loss(batch), weights)])

    old = flat(step.remembered)
    worst = min(([row] for row in step.train[:20]), key=lambda batch: flat(batch) @ old)
    assert flat(worst) @ old < -0.01
    for weight in weights:
        weight.grad = None
    method.backward(worst)
    assert torch.cat([weight.grad.flatten() for weight in weights]) @ old > -2e-3


def test_cvs_coherences_on_hand_worked_cases():
    east, north, labels = [1.0, 0.0], [0.0, 1.0], torch.tensor([0, 1])
    old, swapped = torch.tensor([east, north]), torch.tensor([north, east])
    assert model_coherence(old, old, labels) == 0
    # Each feature is sqrt 2 from its own old place, and on top of the other answer's.
    assert model_coherence(swapped, old, labels) == pytest.approx(2**0.5 + 0.1, abs=1e-4)
    assert model_coherence(swapped, old, torch.tensor([0, 0])) == 0

    # Answer 0 had the mean east in one task and north in another. 1 and 2 have no centre yet.
    sums, tasks = torch.tensor([[1.0, 1.0], [0.0, 0.0]]), torch.tensor([2.0, 0.0])
    new = torch.tensor([east] * 4)
    assert data_coherence(new, torch.tensor([0, 1, 2, -1]), sums, tasks) == 0.5


@pytest.mark.parametrize("settings", [(1, 0), (0, 1)])
def test_each_coherence_adds_to_cvss_loss(settings, in_smoke_project):
    method, step = at_second_step("cvs")
    method.alpha, method.beta = settings
    batch = [*step.train[:8], *step.remembered]
    with method.head_alone():
        method.starting = {row: -feature for row, feature in method.starting.items()}
    assert method.loss(batch) > Method.loss(method, batch) + 0.01


@pytest.mark.parametrize("name", ["ldam", "gcl", "er_ldam", "er_gcl"])
def test_the_long_tail_methods_train_a_cosine_head_with_their_margin(name, in_smoke_project):
    method, step = at_second_step(name)
    assert isinstance(method.head, CosineHead)
    logits = method.logits(step.train)
    with_margin, method.margin = method.task_loss(logits, step.train), 0
    method.enter(step)
    assert with_margin != method.task_loss(logits, step.train)


def test_vqacl_moves_and_finds_prototypes():
    prototypes = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    pooled = torch.tensor([[3.0, 0.0], [5.0, 2.0]])
    groups = nearest(pooled, prototypes)
    assert groups.tolist() == [0, 0]
    assert moved(prototypes, pooled, groups, 0.5).tolist() == [[2.5, 0.5], [0, 1]]


def test_vqacl_keeps_a_prototype_for_each_task_and_answers_with_them(in_smoke_project):
    run = make_run("vqacl")
    method, rows = run.method_after(2), run.step(2).train[:8]
    assert (len(method.kept["questions"]), len(method.kept["images"])) == (3, 10)
    kept, logits = snapshot(method.kept), method.predict(rows)
    torch.testing.assert_close(method.kept, kept)
    for kind in kept:
        method.kept = kept | {kind: -kept[kind]}
        assert not torch.allclose(method.predict(rows), logits, atol=1e-3)
