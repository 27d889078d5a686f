import numpy as np

from cvqa.feedback.grouping import find_groups, pick, share_budget


def blobs(*sizes):
    noise = np.random.default_rng(0).normal(0, 0.1, (sum(sizes), 16))
    return np.eye(16)[np.arange(len(sizes)).repeat(sizes)] + noise


def test_new_domains_are_groups_and_false_alarms_are_not():
    rows = np.arange(200)
    groups = find_groups(blobs(140, 20, 40), (rows >= 140) | (rows % 10 == 0))
    assert [group.tolist() for group in groups] == [[*range(160, 200)], [*range(140, 160)]]


def test_one_domain_is_one_group_and_a_handful_is_none():
    assert [len(group) for group in find_groups(blobs(80), np.ones(80, bool))] == [80]
    assert find_groups(blobs(50, 9), np.arange(59) >= 50) == []
    assert [len(group) for group in find_groups(np.ones((30, 4)), np.ones(30, bool))] == [30]


def test_what_a_small_group_cannot_use_goes_to_the_others():
    assert share_budget([100, 5, 100], 45) == [20, 5, 20]
    assert share_budget([3, 4], 100) == [3, 4]


def test_picks_are_typical_then_far_and_unsure():
    line = np.array([[-1.0], [0], [0], [1.1]])
    assert pick(line, np.ones(4), 4) == [1, 3, 0, 2]
    assert pick(line, np.array([0, 1, 1, 1.0]), 2) == [1, 0]
