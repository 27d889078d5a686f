"""The fast path against the stock transformers forward pass, at every cut of every encoder."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from cvqa.backbones.blip_decoding import answer_text
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.pretrained import load_frozen
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import pin
from cvqa.backbones.tiny import tiny_folder
from cvqa.backbones.trunk import collate, encode_images, encode_questions
from cvqa.core.errors import CvqaError

QUESTIONS = ["what color is the cat?", "is it red", "how many zebras are there on the left?"]
DEPTHS = {"blip": 6, "vilt": 2, "flava": 6}
CUTS = [(kind, cut) for kind, depth in DEPTHS.items() for cut in range(1, depth + 1)]


def pictures():
    noise = np.random.default_rng(0).integers(0, 256, (len(QUESTIONS), 5, 7, 3), dtype=np.uint8)
    return [Image.fromarray(array).resize((70, 50)) for array in noise]


def load(name, **params):
    return load_backbone(pin(name, None), BackboneParams(name=name, **params), "cpu")


def stock_model(backbone):
    """Another copy, as the backbone's own has faster linear maps."""
    return load_frozen(backbone.model_class, backbone.source)[0]


def stock_feature(backbone, model, image, question):
    pixels = backbone.normalised([backbone.preprocess(image)])
    text = backbone.tokenizer(question, return_tensors="pt")
    ids, mask = text["input_ids"], text["attention_mask"]
    if model.config.model_type == "vilt":
        visible = torch.ones(1, *pixels.shape[2:])
        return model(ids, mask, pixel_values=pixels, pixel_mask=visible).pooler_output[0]
    if model.config.model_type == "flava":
        return model(ids, pixels, mask).multimodal_embeddings[0, 0]
    seen = model.vision_model(pixels, interpolate_pos_encoding=True)[0]
    asked = model.text_encoder(ids, mask, encoder_hidden_states=seen)[0]
    start = torch.tensor([[model.decoder_start_token_id]])
    answer = model.text_decoder.bert(start, encoder_hidden_states=asked, is_decoder=True)[0]
    return model.text_decoder.cls.predictions.transform(answer[0, 0])


def cached_state(backbone, images, questions):
    rows = encode_questions(backbone, encode_images(backbone, images), questions)
    return collate(rows, backbone.device)


def check_against_stock(backbone, tolerance):
    images, model = pictures(), stock_model(backbone)
    stock = torch.stack(
        [stock_feature(backbone, model, *row) for row in zip(images, QUESTIONS, strict=True)]
    )
    text = backbone.tokenizer(QUESTIONS, padding=True, return_tensors="pt")
    state = {
        "image": backbone.image_trunk(list(map(backbone.preprocess, images))),
        "tokens": text["input_ids"],
        "mask": text["attention_mask"].bool(),
    }
    exact = backbone.top(backbone.question_trunk(state))
    torch.testing.assert_close(exact, stock, atol=tolerance, rtol=0)
    # The cache holds float16, which keeps about three digits.
    rounded = backbone.top(cached_state(backbone, images, QUESTIONS))
    torch.testing.assert_close(rounded, stock, atol=2e-2, rtol=0)
    assert (stock[0] - stock[1]).abs().max() > 0.1


def check_generation(backbone):
    images, model = pictures(), stock_model(backbone)
    features, proposals = backbone.propose(state := cached_state(backbone, images, QUESTIONS), 3)
    torch.testing.assert_close(features, backbone.top(state), atol=2e-2, rtol=0)
    for image, question, proposed in zip(images, QUESTIONS, proposals, strict=True):
        stock = model.generate(
            backbone.tokenizer(question, return_tensors="pt")["input_ids"],
            backbone.normalised([backbone.preprocess(image)]),
            interpolate_pos_encoding=True,
            max_new_tokens=20,
            output_logits=True,
            return_dict_in_generate=True,
        )
        rest = sum(logits.log_softmax(-1).max().item() for logits in stock.logits[1:])
        expected = answer_text(backbone.tokenizer, stock.sequences[0, 1:])
        assert proposed[0].text == expected
        assert proposed[0].rest_log_prob == pytest.approx(rest, abs=0.05)
        assert len({proposal.first_token for proposal in proposed}) == 3


@pytest.mark.parametrize(("kind", "cut"), CUTS)
def test_equals_the_stock_forward_pass(kind, cut):
    resolution = 32 if kind == "flava" else 48
    backbone = load(f"tiny-{kind}", adapted_layers=cut, resolution=resolution)
    check_against_stock(backbone, 2e-5)
    assert len(backbone.lora_targets()) == cut


@pytest.mark.parametrize("cut", [1, 2, 3, "all"])
def test_first_proposal_is_what_stock_generate_says(cut):
    check_generation(load("tiny-blip", adapted_layers=cut, resolution=32))


@pytest.mark.slow
def test_real_blip_equals_stock():
    backbone = load("Salesforce/blip-vqa-base")
    check_against_stock(backbone, 2e-4)
    check_generation(backbone)


def test_pixels_equal_the_stock_processor():
    backbone = load("tiny-blip", adapted_layers=2, resolution=48)
    processor = transformers.BlipImageProcessorPil.from_pretrained(
        tiny_folder("tiny-blip"), size={"height": 48, "width": 48}
    )
    stock = processor(pictures()[0], return_tensors="pt")["pixel_values"][0]
    torch.testing.assert_close(backbone.normalised([backbone.preprocess(pictures()[0])])[0], stock)


@pytest.mark.parametrize("kind", DEPTHS)
def test_a_long_question_is_cut_and_flagged(kind):
    backbone = load(f"tiny-{kind}", adapted_layers=2, resolution=32, max_tokens=60)
    tokens, cut = backbone.tokenize(["is there " * 40, "is there [SEP]"])
    assert cut == [True, False]
    assert len(tokens[0]) == (40 if kind == "vilt" else 60)
    assert [ids.tolist().count(backbone.tokenizer.sep_token_id) for ids in tokens] == [1, 1]
    assert backbone.top(cached_state(backbone, pictures()[:1], ["is there " * 40])).isfinite().all()


def test_a_cut_below_the_pixels_is_refused():
    with pytest.raises(CvqaError, match="adapted_layers is 12, but tiny-vilt has 2 layers"):
        load("tiny-vilt")


def test_a_model_that_is_no_backbone_is_refused():
    with pytest.raises(CvqaError, match="tiny-bert is a bert model"):
        load("tiny-bert")
