import pytest

from cvqa.backbones.sources import TINY_MODELS
from cvqa.backbones.support import preset_model_type
from cvqa.pipeline.checks import check_backbones
from cvqa.pipeline.params import Params
from cvqa.pipeline.presets import describe_presets, resolve


@pytest.mark.parametrize("name", describe_presets())
def test_smoke_makes_any_preset_tiny_in_either_order(name):
    real = Params(**resolve([name], []))
    first, last = (Params(**resolve(pair, [])) for pair in (["smoke", name], [name, "smoke"]))
    assert first.backbone == last.backbone
    for params in (first, last):
        models = params.backbone.name, params.features.question_encoder, params.cues.encoder
        assert set(models) <= set(TINY_MODELS)
        assert preset_model_type(params.backbone.name) == preset_model_type(real.backbone.name)
        check_backbones(params)


def test_a_setting_wins_over_smoke():
    params = Params(**resolve(["smoke", "paper"], ["features.question_encoder=mine"]))
    assert params.features.question_encoder == "mine"
