"""Each of the paper's equations against a case worked by hand."""

from dataclasses import replace
from math import exp, log, sqrt

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from cvqa.choice import summary
from cvqa.choice.cues.writing import WITHOUT_CUES, reliability
from cvqa.choice.mixture import (
    Guidance,
    Inputs,
    Mixture,
    Targets,
    contrastive_loss,
    distillation_loss,
    main_loss,
    total_loss,
)
from cvqa.choice.params import MixtureParams

T = torch.tensor


def sigmoid(x):
    return 1 / (1 + exp(-x))


def worked_mixture(**changes):
    """For x = (1, 0): z = (1, 0, 0.9), h = (1, 1), (2, 0), (1, -1)."""
    mixture = Mixture(2, MixtureParams(experts=3, top_k=2, hidden=1, temperature=0.5, **changes))
    mixture.requires_grad_(False)
    mixture.router.weight.copy_(T([[1.0, 0.0], [0.0, 3.0], [0.9, -4.0]]))
    mixture.semantic.weight.copy_(T([[2.0, 0.0], [0.0, 1.0]]))
    for expert, update in zip(mixture.experts, ([0.0, 1.0], [1.0, 0.0], [0.0, -1.0]), strict=True):
        expert[2].bias.copy_(T(update))
    return mixture


INPUTS = Inputs(
    features=T([[1.0, 0.0]]),
    options=T([[[0.0, 1.0], [0.0, -1.0]]]),
    likelihoods=T([[log(0.1), log(0.3)]]),
    per_token=T([[log(0.4), log(0.1)]]),
    mask=T([[True, True]]),
)
# For s = (0, 1): R s = (0, 3, -4), of length 5 and mean -1/3.
NUDGE = [1 / 15, 10 / 15, -11 / 15]
GUIDANCE = Guidance(answer=T([[0.0, 7.0]]), options=INPUTS.options)


def test_eq_1_uncertainty():
    found = reliability([0.2, 0.4], [0.1, -0.1, 0.3], positive_weight=0.6)
    agreement = 0.6 * 0.65 + 0.4 * 0.45
    variance = (0.01 + 0.08 / 3) / 2
    assert found == approx((agreement, variance, variance / 1.57))
    assert reliability([], [0.1, 0.3], 0.6) == approx((0.4, 0.01, 0.01 / 1.4))
    assert reliability([], [], 0.6) == WITHOUT_CUES


def test_eq_2_direction():
    mixture = worked_mixture()
    assert mixture.nudge(T([0.0, 1.0])).tolist() == approx(NUDGE)
    # c+ - c- = (1, 1) gives s = (2, 1), and R s = (2, 3, -2.2).
    expected = (np.array([2, 3, -2.2]) - 2.8 / 3) / sqrt(4 + 9 + 4.84)
    assert mixture.nudge(T([1.0, 1.0])).tolist() == approx(expected, abs=1e-6)


def test_eq_3_and_4_the_answer_moves_the_teacher_alone():
    guided, alone = worked_mixture(answer_strength=1.0)(INPUTS, GUIDANCE), worked_mixture()(INPUTS)
    assert guided.teacher[0].tolist() == approx([16 / 15, 10 / 15, 0.9 - 11 / 15])
    assert guided.student[0].tolist() == alone.teacher[0].tolist() == approx([1, 0, 0.9])
    assert (guided.chosen.tolist(), alone.chosen.tolist()) == ([[0, 1]], [[0, 2]])


def test_eq_5_distillation_teaches_only_the_student():
    teacher = T([[log(3.0), 0.0]], requires_grad=True)
    student = torch.zeros(1, 2, requires_grad=True)
    loss = distillation_loss(teacher, student)
    loss.backward()
    assert loss.item() == approx(0.75 * log(1.5) + 0.25 * log(0.5))
    assert teacher.grad is None
    assert student.grad[0].tolist() == approx([-0.25, 0.25])


def test_eq_6_and_7_options_reweight_one_shared_set():
    # Experts 0 and 2 run. Their logits differ by 0.1, and an option's nudge adds +-0.5 * 12/15.
    first, second = sigmoid(0.1 + 0.4), sigmoid(0.1 - 0.4)
    found = worked_mixture()(INPUTS)
    expected = [[1, 2 * first - 1], [1, 2 * second - 1]]
    assert found.representations[0].numpy() == approx(np.array(expected), abs=1e-6)
    assert found.pooled[0].tolist() == approx([1, 2 * sigmoid(0.1) - 1], abs=1e-6)


def test_scores_are_cosines():
    a, b = 2 * sigmoid(0.5) - 1, 2 * sigmoid(-0.3) - 1
    cosines = np.array([a / sqrt(1 + a * a), -b / sqrt(1 + b * b)])
    assert worked_mixture(from_backbone=False)(INPUTS).logits[0].tolist() == approx(
        cosines / 0.5, abs=1e-6
    )
    # The feature's own cosines are 0, and the likelihoods are shares of 1/4 and 3/4.
    mixture = worked_mixture()
    mixture.prior.copy_(T([3.0, 2.0, 0.5, -1.0]))
    expected = cosines / 0.5 + 3 - 2 * np.log(1 - np.log([0.25, 0.75])) + 0.5 * np.log([0.8, 0.2])
    assert mixture(INPUTS).logits[0].tolist() == approx(expected, abs=1e-5)


TARGETS = Targets(
    answer=T([0]),
    positive=T([[[1.0, 1.0], [9.0, 0.0], [9.0, 0.0], [9.0, 0.0]]]),
    negative=T([[[0.0, 2.0], [9.0, 0.0], [9.0, 0.0], [9.0, 0.0]]]),
    uncertainty=T([[1.0, 0.0, 0.25, 0.0]]),
)
LOGITS = T([[log(3.0), 0.0, log(3.0), -torch.inf]])
REPRESENTATIONS = T([[[1.0, 0.0], [12.0, 0.0], [0.0, 16 / 3], [5.0, 5.0]]])
MAIN = -log(0.75) / 2 - log(0.5) - log(0.25) / 1.25
# The wrong options weigh 1/4 and 3/4, so their mean is (3, 4).
CONTRAST = 4 / 5 - sqrt(0.5)


def test_eq_8_main_loss():
    assert main_loss(LOGITS, TARGETS, "binary").item() == approx(MAIN)
    assert main_loss(LOGITS, TARGETS, "softmax").item() == approx(-log(3 / 7) / 2)


def test_eq_9_contrastive_loss():
    assert contrastive_loss(REPRESENTATIONS, LOGITS, TARGETS).item() == approx(CONTRAST, abs=1e-6)


def test_eq_10_total():
    outputs = replace(
        worked_mixture()(INPUTS),
        logits=LOGITS,
        representations=REPRESENTATIONS,
        teacher=T([[log(3.0), 0.0]]),
        student=torch.zeros(1, 2),
    )
    expected = MAIN + 0.3 * CONTRAST + 0.75 * log(1.5) + 0.25 * log(0.5)
    assert total_loss(outputs, TARGETS, MixtureParams()).item() == approx(expected)


def test_eq_11_sim():
    assert summary.similarity([[3, 4], [1, 0]], [[0, 2], [0, 0]]) == approx([0.8, 0])


def test_eq_12_sharpness():
    gates = [[0.4, 0.3, 0.2, 0.1], [0.1, 0.0, 0.6, 0.3]]
    assert summary.sharpness(gates, [[0, 1], [2, 3]]) == approx((0.2 + 0.4) / 2)
    assert summary.sharpness([[0.5, 0.5]], [[0, 1]]) is None


def test_eq_13_routing_variance():
    gates = [[0.2, 0.8], [0.6, 0.4], [0.9, 0.1]]
    assert summary.routing_variance(gates[:2], ["a", "a"]) == approx(0.04)
    assert summary.routing_variance(gates, ["a", "a", "b"]) == approx(0.08 / 3)


def random_case(seed, options):
    torch.manual_seed(seed)
    mask = torch.arange(options) < torch.randint(2, options + 1, (5, 1))
    inputs = Inputs(
        torch.randn(5, 8), torch.randn(5, options, 8), *torch.randn(2, 5, options), mask
    )
    return Mixture(8, MixtureParams(hidden=4)), inputs


@given(st.integers(0, 999), st.integers(2, 7))
def test_it_starts_as_the_backbone_and_reordering_only_reorders(seed, options):
    mixture, inputs = random_case(seed, options)
    known = inputs.per_token.masked_fill(~inputs.mask, -torch.inf)
    assert mixture(inputs).logits.argsort(stable=True).equal(known.argsort(stable=True))
    for weight in mixture.parameters():
        weight.data.normal_()
    order = torch.randperm(options)
    by_option = (inputs.options, inputs.likelihoods, inputs.per_token, inputs.mask)
    turned = Inputs(inputs.features, *(part[:, order] for part in by_option))
    torch.testing.assert_close(
        mixture(turned).logits, mixture(inputs).logits[:, order], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("loss", ["binary", "softmax"])
def test_padding_and_missing_cues_leave_gradients_finite(loss):
    mixture, inputs = random_case(0, 6)
    nothing = torch.zeros(5, 6, 8)
    targets = Targets(torch.zeros(5).long(), nothing, nothing, torch.ones(5, 6))
    outputs = mixture(inputs, Guidance(nothing[:, 0], nothing))
    total_loss(outputs, targets, MixtureParams(loss=loss)).backward()
    assert mixture.router.weight.grad.isfinite().all()
    assert mixture.prior.grad[1] != 0
