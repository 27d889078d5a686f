import math

import pytest
import torch

from cvqa.experts.losses import COSINE_SCALE, gcl_loss, ldam_loss, make_loss

MARGIN = 2 / COSINE_SCALE  # two logits


def softplus(value):
    return math.log1p(math.exp(value))


def test_ldam_on_a_hand_worked_case():
    # The common answer has 16 times the rows, and so half the margin.
    logits, scores, counts = torch.zeros(2, 2), torch.eye(2), torch.tensor([16.0, 1.0])
    common, rare = softplus(1), softplus(2)
    plain = ldam_loss(logits, scores, counts, MARGIN, reweight=False)
    assert plain == pytest.approx((common + rare) / 2)
    reweighted = ldam_loss(logits, scores, counts, MARGIN, reweight=True)
    assert reweighted == pytest.approx((common + 16 * rare) / 17, abs=1e-3)
    deferred = make_loss("ldam", [16, 1], MARGIN)
    assert [deferred(logits, scores, done) for done in (0.79, 0.8)] == [plain, reweighted]


def test_gcl_clouds_only_rarer_answers():
    torch.manual_seed(0)
    logits, scores = torch.zeros(20000, 2), torch.tensor([[0.0, 1.0]]).expand(20000, 2)
    noise = torch.linspace(0, 8, 8001)
    density = torch.softmax(-(noise**2) / 2, 0)
    expected = density @ torch.nn.functional.softplus(2 * (noise / 3).clamp(max=1))
    found = gcl_loss(logits, scores, torch.tensor([9.0, 1.0]), MARGIN)
    assert found == pytest.approx(expected.item(), abs=0.01)
    even = gcl_loss(logits[:2], scores[:2], torch.tensor([4.0, 4.0]), MARGIN)
    assert even == pytest.approx(math.log(2))


@pytest.mark.parametrize("name", ["ldam", "gcl"])
def test_dead_columns_and_unanswerable_rows_add_nothing(name):
    logits = torch.tensor([[1.0, 0.0, -torch.inf], [0.0, 5.0, -torch.inf]], requires_grad=True)
    loss = make_loss(name, [3, 0], 0)(logits, torch.tensor([[1.0, 0, 0], [0, 0, 0]]), 0)
    loss.backward()
    assert loss.item() == pytest.approx(softplus(-1))
    assert logits.grad.isfinite().all()
