import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from cvqa.routing.calibrator import Selector, select


def test_on_many_rows_it_is_logistic_regression():
    random = np.random.default_rng(0)
    probabilities = -np.sort(-random.dirichlet(np.ones(4), 20_000))[:, :2]
    best, second = probabilities.T
    terms = np.stack([logit(best), np.log((best + 1e-4) / (second + 1e-4)) / 2], axis=1)
    right = random.random(len(best)) < expit(terms @ [0.5, 0.8] - 1)
    reference = LogisticRegression(C=1e6, tol=1e-9).fit(terms, right)
    found = Selector.fit(probabilities, 1.0 * right, [])
    certainty = select([found], probabilities, np.ones((len(best), 1)))
    assert np.abs(certainty - reference.predict_proba(terms)[:, 1]).mean() < 0.003


def test_with_no_rows_it_is_the_mean_of_the_earlier_ones_and_the_identity():
    found = Selector.fit(np.zeros((0, 2)), np.zeros(0), [Selector(2, 1, -1, rows=60)])
    assert [found.slope, found.margin, found.intercept] == pytest.approx([1.75, 0.75, -0.75])


def test_selectors_are_mixed_as_their_experts_were():
    selectors = [Selector(intercept=2), Selector(intercept=-2)]
    found = select(selectors, np.full((2, 2), 0.5), np.array([[1, 0], [0.25, 0.75]]))
    assert found == pytest.approx(expit([2, -1]))
