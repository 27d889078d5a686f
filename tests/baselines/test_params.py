import pytest

from cvqa.baselines.params import METHODS
from cvqa.core.errors import CvqaError
from cvqa.core.section import validate
from cvqa.pipeline.params import Params
from cvqa.pipeline.presets import resolve


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{methods: [err]}", "'err' is not a method or variant. Choose from joint, naive"),
        ("{methods: [er, er]}", "lists er twice"),
        ("{ewc: {lambda: 3}}", "the keys here are pace, weight, rows"),
        ("{variants: {x: {memory: 5}}}", "x needs a `method`"),
        ("{variants: {x: {method: err}}}", "'err' is not a method"),
        ("{variants: {x: {method: er, weight: 1}}}", "x sets weight, but er has"),
        ("{variants: {x: {method: ewc, weight: -1}}}", "in the variant x, weight"),
        ("{variants: {x: {method: clt, head: cosine}}}", "clt needs the balanced one"),
        ("{variants: {'../x': {method: er}}}", "cannot be called '../x'"),
    ],
)
def test_a_bad_setting_is_named(block, message):
    with pytest.raises(CvqaError, match=message):
        validate(Params, resolve([], [f"baselines={block}"]))


@pytest.mark.parametrize("preset", ["baselines", "baselines-sweeps"])
def test_the_presets_leave_nothing_out(preset):
    chosen = Params(**resolve([preset], [])).baselines
    assert chosen.methods == [*METHODS, *chosen.variants]
