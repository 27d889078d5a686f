from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from sklearn.linear_model import Ridge

from cvqa.baselines.ranpac import ridge
from tests.baselines.support import make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")


@pytest.mark.parametrize("true_trust", [0.0, 3.0])
def test_ridge_agrees_with_scikit_learn_where_the_hat_matrix_prefers(true_trust):
    random = np.random.default_rng(0)
    hidden, beliefs = random.normal(size=(60, 20)), random.normal(size=(60, 3))
    targets = hidden @ random.normal(size=(20, 3)) + 4 * random.normal(size=(60, 3))
    beliefs *= bool(true_trust)  # A backbone without proposals believes nothing.
    targets += true_trust * beliefs
    gram = hidden.T @ hidden

    def error(penalty, trust):
        hat = hidden @ np.linalg.solve(gram + penalty * np.eye(20), hidden.T)
        rest = targets - trust * beliefs
        return np.sum((rest - hat @ rest) ** 2) / (60 - np.trace(hat)) ** 2

    grid = np.logspace(-4, 4, 17) * np.trace(gram) / 20
    fits = {p: minimize_scalar(partial(error, p), bounds=(0, 9)) for p in grid}
    best = min(grid, key=lambda penalty: fits[penalty].fun)
    assert grid[0] < best < grid[-1]
    both = np.stack([targets, beliefs])
    sums = gram, hidden.T @ both, np.einsum("irc,jrc->ij", both, both)
    weight, trust = ridge(*map(torch.tensor, sums), 60)
    assert trust.item() == pytest.approx(fits[best].x if true_trust else 0, abs=1e-4)
    expected = Ridge(best, fit_intercept=False).fit(hidden, targets - trust.item() * beliefs)
    np.testing.assert_allclose(weight, expected.coef_.T, atol=1e-5)


@torch.no_grad()
def test_later_tasks_only_add_to_its_sums(in_smoke_project):
    run = make_run("ranpac")
    with torch.enable_grad():
        first = snapshot(run.method_after(0).body())
        method = run.method_after(2)
    torch.testing.assert_close(snapshot(method.body()), first, atol=0, rtol=0)
    assert run.step(2).memory == {}
    hidden = method._hidden([row for step in range(3) for row in run.step(step).train])
    torch.testing.assert_close(method.kept["gram"], hidden.T @ hidden, atol=1e-2, rtol=1e-3)
    assert method.kept["rows"] == len(hidden)
