"""Hand-worked cases of choosing and scaling among options."""

from math import log

import numpy as np
import pytest
import torch

from cvqa.backbones.base import Proposal
from cvqa.experts.heads import among_options, list_options
from cvqa.experts.losses import make_loss
from cvqa.experts.opinion import Opinion
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.rules import PLAIN
from cvqa.routing.scaling import Scaling

PETS = Vocabulary(["cat", "dog", "cow"], PLAIN)
LOGITS = torch.tensor([1.0, 3.0, 100.0]).log()


def shares(logits, proposed, options):
    return {text: np.exp(value) for text, value in list_options(logits, PETS, proposed, options)}


def test_a_head_chooses_among_the_options_that_it_knows_in_their_own_spelling():
    assert shares(LOGITS, [], ["owl", "Dog", "cat"]) == pytest.approx({"Dog": 0.75, "cat": 0.25})
    assert shares(LOGITS, [], ["owl", "bat"]) == pytest.approx({"bat": 0.5, "owl": 0.5})


def test_a_proposed_option_counts_its_later_tokens():
    proposed = [Proposal("barn owl", 0, log(0.5)), Proposal("cat", 0, 0.0)]
    logits = torch.cat([LOGITS, torch.tensor([8.0, 0.0]).log()])
    assert shares(logits, proposed, ["cat", "barn owl"]) == pytest.approx(
        {"barn owl": 0.8, "cat": 0.2}
    )


@pytest.mark.parametrize("name", ["softmax", "binary", "ldam", "gcl"])
def test_training_moves_only_the_logits_of_known_options(name):
    logits = LOGITS.repeat(2, 1).requires_grad_()
    narrowed = among_options(logits, PETS, [[], []], [["cat", "dog"], ["bat", "owl"]])
    scores = torch.tensor([[1.0, 0, 0], [0, 0, 0]])
    make_loss(name, [1, 1, 1], 0.0)(narrowed, scores, 0.0).backward()
    assert logits.grad.sign().tolist() == [[-1, 1, 0], [0, 0, 0]]


def test_vector_scaling_leaves_listed_rows_to_the_temperature():
    lists = Opinion.of_lists([[("a", log(0.2)), ("b", log(0.8))]], 2)
    both = Opinion.of_both(np.array([True, False]), lists, Opinion(np.zeros((1, 2)), [[]]))
    scaling = Scaling("vector", 2.0, scale=(1.0, 1.0), bias=(log(3), 0.0))
    found = np.exp(scaling.apply_to(both))
    assert both.slots == [["a", "b"], []]
    expected = [[0, 0, 1 / 3, 2 / 3, 0], [0.75, 0.25, 0, 0, 0]]
    assert found / found.sum(1, keepdims=True) == pytest.approx(np.array(expected))
