"""The shortcuts for a few questions against the decoding of many."""

import string

import pytest
import torch
from transformers import BertTokenizer

from cvqa.backbones.blip_decoding import FEW_QUESTIONS, answer_text
from tests.backbones.test_fast_path import QUESTIONS, cached_state, load, pictures


@pytest.fixture
def backbone():
    return load("tiny-blip", adapted_layers=2, resolution=32)


@pytest.fixture
def state(backbone):
    return cached_state(backbone, pictures(), QUESTIONS)


def assert_same_proposals(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [(p.text, p.first_token) for p in ours] == [(p.text, p.first_token) for p in theirs]
        rest = [p.rest_log_prob for p in theirs]
        assert [p.rest_log_prob for p in ours] == pytest.approx(rest, abs=1e-3)


def test_few_questions_decode_as_they_do_among_many(backbone, state):
    assert len(QUESTIONS) <= FEW_QUESTIONS < 2 * len(QUESTIONS)
    features, proposals = backbone.propose(state, 3)
    many = backbone.propose({key: torch.cat([value, value]) for key, value in state.items()}, 3)
    torch.testing.assert_close(features, many[0][:3])
    assert_same_proposals(proposals, many[1][:3])


def test_restarted_rows_equal_the_top_and_leave_the_proposals_alone(backbone, state):
    decoding, rows = backbone.decoding(state), [2, 0, 2, 1]
    decoding.start()
    torch.testing.assert_close(decoding.branch(3, rows), backbone.top(state)[rows])
    assert_same_proposals(decoding.finish(), backbone.propose(state, 3)[1])


@pytest.mark.parametrize("rows", [[], [1]])
def test_answers_that_end_at_once(backbone, state, rows):
    backbone.output_layer.bias[backbone.text_config.sep_token_id] += 100
    decoding = backbone.decoding(state)
    decoding.start()
    torch.testing.assert_close(decoding.branch(1, rows), backbone.top(state)[rows])
    assert [(p.text, p.rest_log_prob) for [p] in decoding.finish()] == [("", 0)] * 3


WRITTEN = [
    *["2.5", "10:30", "50%", "baker's", "bakers'", "-5", "-0.5%", ".5", "1,000", "$4.99", "1/2"],
    *["t-shirt", "n/a", "u.s.a.", "#1", "a+", "c++", "5:00 pm", "left (top)", "don't know"],
    *["1, 2", "red, white", "2 + 2", "st. louis", "black & white", "3 4"],
]


def test_answers_are_spaced_as_people_write_them():
    letters = string.ascii_lowercase + string.digits
    tokens = ["[UNK]", *letters, *string.punctuation, *(f"##{letter}" for letter in letters)]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    assert [answer_text(tokenizer, tokenizer(text)["input_ids"]) for text in WRITTEN] == WRITTEN
