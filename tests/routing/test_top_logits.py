import shutil

import numpy as np
import pytest

from cvqa.experts.opinion import Opinion
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params_file import update_params
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.parquet import read_table


def restored(probabilities, answers, count):
    with np.errstate(divide="ignore"):
        logits = np.log([probabilities]).astype(np.float16)
    slots = [list("xy"[: len(probabilities) - answers])]
    cut = Opinion(logits, slots).to_table(answers, count)
    assert len(cut["logits"][0]) == min(answers, count)
    return np.exp(Opinion.from_table(cut, answers).logits[0])


@pytest.mark.parametrize(
    ("answers", "count", "expected"),
    [
        # 0.15, 0.02 and 0.07 are dropped, and get a third of 0.24 each. Both slots stay.
        (5, 2, [0.08, 0.5, 0.08, 0.25, 0.08, 0.01, 0]),
        (5, 5, [0.15, 0.5, 0.02, 0.25, 0.07, 0.01, 0]),
        (5, 99, [0.15, 0.5, 0.02, 0.25, 0.07, 0.01, 0]),
        (7, 2, [0.05, 0.5, 0.05, 0.25, 0.05, 0.05, 0.05]),
    ],
)
def test_dropped_answers_share_their_probability(answers, count, expected):
    found = restored([0.15, 0.5, 0.02, 0.25, 0.07, 0.01, 0], answers, count)
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_of_equal_logits_the_first_is_kept():
    np.testing.assert_allclose(restored([0.1, 0.4, 0.4, 0.1], 4, 1), [0.2, 0.4, 0.2, 0.2], 2e-3)


def test_the_pipeline_keeps_each_top_answer_and_the_routers(smoke_project, tmp_path):
    project = shutil.copytree(smoke_project, tmp_path / "project")
    update_params(project / "params.yaml", {"tables": {"top_logits": 1}})
    run_pipeline(project, "tables", "evaluate")

    whole, cut = (Tables(root)["count"] for root in (smoke_project, project))
    before, after = (np.exp(t.opinion("color", t.rows("test")).logits) for t in (whole, cut))
    assert not np.allclose(after, before)
    np.testing.assert_allclose(after.max(axis=1), before.max(axis=1), rtol=1e-5)
    before, after = (read_table(root / layout.PREDICTIONS) for root in (smoke_project, project))
    assert after["weights"] == before["weights"]
