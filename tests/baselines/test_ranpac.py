import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from cvqa.baselines.ranpac import ridge
from tests.baselines.support import make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")


def test_ridge_agrees_with_scikit_learn_at_the_penalty_that_the_hat_matrix_prefers():
    random = np.random.default_rng(0)
    hidden = random.normal(size=(60, 20))
    targets = hidden @ random.normal(size=(20, 3)) + 4 * random.normal(size=(60, 3))
    gram = hidden.T @ hidden

    def error(penalty):
        hat = hidden @ np.linalg.solve(gram + penalty * np.eye(20), hidden.T)
        return np.sum((targets - hat @ targets) ** 2) / (60 - np.trace(hat)) ** 2

    grid = np.logspace(-4, 4, 17) * np.trace(gram) / 20
    best = min(grid, key=error)
    assert grid[0] < best < grid[-1]
    found = ridge(torch.tensor(gram), torch.tensor(hidden.T @ targets), np.sum(targets**2), 60)
    expected = Ridge(best, fit_intercept=False).fit(hidden, targets).coef_.T
    np.testing.assert_allclose(found, expected, atol=1e-5)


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
