"""EWC and MAS."""

import pytest
import torch

from cvqa.baselines.regularisers import Anchored
from tests.baselines.support import make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")

PLAIN_HEAD = "expert={head: scratch, use_proposals: false}"


class Toy(Anchored):
    def weights(self):
        return {"w": self.w}


def test_importance_and_penalty_on_a_hand_worked_case():
    toy = Toy(None, None, weight=1, rows=2)
    toy.w = torch.tensor([1.0, 2.0], requires_grad=True)
    assert toy.penalty() == 0
    # Gradients (1, -2) and (3, 2): the Fisher diagonal is (5, 4), though their mean is (2, 0).
    toy.anchor((toy.w @ torch.tensor(x) for x in ([1.0, -2.0], [3.0, 2.0])), torch.square, 1, 1)
    toy.w = torch.tensor([2.0, 0.0, 9.0], requires_grad=True)  # with a new column, which is free
    assert toy.penalty() == 5 * 1**2 + 4 * 2**2

    toy.anchor([toy.w @ torch.tensor([-1.0, 0.0, 4.0])], torch.abs, 0.5, 0.5)
    assert toy.kept["importance/w"].tolist() == [3, 2, 2]
    assert toy.penalty() == 0


def test_ewc_squares_each_rows_gradient(in_smoke_project):
    run = make_run("ewc", "baselines.ewc.rows=1000", PLAIN_HEAD)
    method, step = run.method_after(0), run.step(0)
    method.enter(step)
    # For -log sum_a s_a p_a, the gradient of the output bias is p - s p / (s . p).
    with torch.no_grad():
        p = method.logits(step.train).softmax(-1)
    task = step.train[0][0]
    s = task.scores(method.head.vocabulary, task.rows("train"))
    gradient = (p - s * p / (s * p).sum(1, keepdim=True)).nan_to_num()
    found = method.kept["importance/head.layers.3.bias"]
    torch.testing.assert_close(found, gradient.square().mean(0), atol=1e-5, rtol=1e-3)


def test_mas_follows_the_size_of_the_output_and_needs_no_label(in_smoke_project):
    run = make_run("mas", "expert.batch_size=1000", PLAIN_HEAD)
    method = run.method_after(0)
    with torch.no_grad():
        logits = method.logits(run.step(0).train)
    found = method.kept["importance/head.layers.3.bias"]
    torch.testing.assert_close(found, (2 * logits.mean(0)).abs(), atol=1e-5, rtol=1e-3)


def test_a_head_under_a_constraint_is_anchored_too(in_smoke_project):
    method = make_run("ewc", "expert.head=balanced").method_after(0)
    method.kept["anchor/head.map.weight"] += 1
    plain = method.penalty()
    with method.training():
        assert plain > 0
        torch.testing.assert_close(method.penalty(), plain, atol=0, rtol=1e-3)


@pytest.mark.parametrize("name", ["ewc", "mas"])
def test_a_heavy_penalty_holds_important_weights_in_place(name, in_smoke_project):
    def drift(weight):
        run = make_run(name, f"baselines.{name}.weight={weight}", "expert.epochs=4")
        kept = snapshot(run.method_after(0).kept)
        method = run.method_after(1)
        method.kept = kept
        return method.penalty()

    assert drift(1e4) < drift(0) / 10
