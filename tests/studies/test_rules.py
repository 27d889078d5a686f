import numpy as np
import pytest

from cvqa.analysis.params import StudyParams
from cvqa.analysis.studies.claims import Criterion
from cvqa.analysis.studies.overlap import contest
from cvqa.analysis.studies.results import StudyResults
from cvqa.analysis.studies.runs import PAPER_ROUTING, RouterVariant, task_orders
from cvqa.core.errors import CvqaError
from cvqa.core.section import validate
from cvqa.metrics.bootstrap import Estimate
from cvqa.pipeline.presets import resolve
from cvqa.routing.params import AggregateParams, RouterParams


@pytest.mark.parametrize(
    ("low", "high", "runs", "if_above", "if_below"),
    [
        (2, 4, [3], "held", "did not hold"),
        (-1, 0.5, [0], "did not hold", "held"),
        (0, 4, [2], "undecided", "undecided"),
        (2, 4, [0.5, 5.5], "undecided", "undecided"),  # One seed disagrees.
        (1, 1, [1], "did not hold", "did not hold"),  # The bar itself is not passed.
        (None, None, [3], "undecided", "undecided"),
    ],
)
def test_a_verdict_needs_the_interval_and_every_run(low, high, runs, if_above, if_below):
    found = Estimate(value=np.mean(runs), low=low, high=high, runs=runs)
    assert Criterion("", "", "", bar=1).verdict(found) == if_above
    assert Criterion("", "", "", bar=1, above=False).verdict(found) == if_below


def test_a_tie_is_not_a_win():
    scores = np.array([[0.6, 0.3, 0], [1, 1, 0], [0, 0, 0], [0.3, 0.9, 0.6]])
    found = {outcome: np.flatnonzero(rows).tolist() for outcome, rows in contest(scores, 1).items()}
    assert found == {"wins": [0], "ties": [1, 2], "losses": [3]}


def test_orders_are_distinct_and_start_with_the_streams_own():
    orders = task_orders(["c", "a", "b"], 100)
    assert orders[0] == ["c", "a", "b"]
    assert len(orders) == len(set(map(tuple, orders))) == 6
    assert task_orders(["c", "a", "b"], 3) == orders[:3]


def test_the_papers_variant_has_none_of_the_projects_additions():
    router = RouterParams(kind="task_id", anchor=0.5, entropy=0.7, buffer=77, seed=5)
    paper = RouterVariant(
        router, AggregateParams(top_k=1, calibrate=True, scaling="vector")
    ).as_in_paper()
    assert (paper.router.kind, paper.router.anchor, paper.router.entropy) == ("utility", 0, 0.1)
    assert (paper.router.replay_rows, paper.router.seed) == (77, 5)
    assert paper.aggregate.top_k == 3
    assert (paper.aggregate.calibrate, paper.aggregate.scaling) == (False, "none")


def test_an_unknown_study_is_refused_with_the_choices():
    with pytest.raises(CvqaError, match=r"studies\.run.*'routers'.*not 'ruoters'"):
        validate(StudyParams, {"run": ["ruoters"]}, "studies")


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 99}', "format 99"), ('{"format_version": 1, "claims": 3}', "damaged")],
)
def test_a_newer_or_damaged_results_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "studies.json").write_text(text)
    with pytest.raises(CvqaError, match=rf"studies\.json.*{cause}"):
        StudyResults.read(path)


def test_the_studies_and_the_preset_mean_the_same_by_the_paper():
    preset = resolve(["paper"], [])
    assert preset["router"] | preset["aggregate"] == PAPER_ROUTING
