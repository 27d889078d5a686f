import pytest

from cvqa.analysis.comparison.results import BaselineRecord, Sweep, arrange
from cvqa.analysis.params import LongTailParams
from cvqa.core.errors import CvqaError
from cvqa.core.section import validate


def run(method, **changed):
    return BaselineRecord.model_construct(
        method=method, settings={"weight": 5.0}, changed=changed, memory=500
    )


def test_the_plain_method_gives_a_sweep_its_own_point():
    runs = {"clt": run("clt"), "c9": run("clt", weight=9), "c1": run("clt", weight=1.0)}
    found = arrange(runs | {"er_0": run("er", memory=0), "er": run("er")})
    assert (found.plain, found.variants) == (["clt", "er"], [])
    assert [(s.method, s.setting, list(s.points.items())) for s in found.sweeps] == [
        ("clt", "weight", [(1, "c1"), (5, "clt"), (9, "c9")]),
        ("er", "memory", [(0, "er_0"), (500, "er")]),
    ]


def test_every_other_variant_keeps_a_row():
    others = {
        "once": run("clt", orthogonal="once"),
        "both": run("clt", weight=1, memory=50),
        "same": run("clt"),
        "alone": run("ewc", weight=1),
        "again": run("clt", weight=3),
    }
    found = arrange({"c3": run("clt", weight=3), "c7": run("clt", weight=7)} | others)
    assert found.sweeps == [Sweep("clt", "weight", {3: "c3", 7: "c7"})]
    assert (found.plain, found.variants) == ([], list(others))


def test_thresholds_that_overlap_are_refused():
    with pytest.raises(CvqaError, match=r"long_tail: tail_below \(20\) cannot exceed head_above"):
        validate(LongTailParams, {"head_above": 10}, "long_tail")
