import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import cvqa
from cvqa import CvqaError
from cvqa.backbones.blip import Blip
from cvqa.data.images import load_image
from cvqa.experts import lora
from cvqa.routing.pooling import keep_top
from cvqa.serving.answer import rank_alternatives
from cvqa.serving.inputs import image_file
from cvqa.serving.manifest import read_manifest, seal
from cvqa.storage import layout
from cvqa.storage.files import read_record, write_record
from tests.serving.support import assert_alike, held_out

FLOAT16 = 2e-3


def spy(monkeypatch, owner, name):
    """The arguments of each call of a method, without self."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: (calls.append(a[1:]), original(*a))[1])
    return calls


@pytest.mark.parametrize(
    "name", ["smoke_project", "selective_project", "prototype_project", "paper_project"]
)
def test_answers_equal_the_pipelines_whatever_the_batch(request, name):
    project = request.getfixturevalue(name)
    rows, pairs = held_out(project)
    model = cvqa.load(project / layout.MODEL, device="cpu")
    top_k = read_manifest(project / layout.MODEL).top_k
    assert len(rows) > 20
    for row in rows:
        [weights] = keep_top(np.array([row["weights"]]), top_k)
        row["experts"] = {task: w for task, w in zip(model.tasks, weights, strict=True) if w}
        row["truncated"] = False
    for size, chosen in ((1000, slice(None)), (7, slice(None, None, -1)), (1, slice(0, None, 9))):
        answers = model.ask_many(pairs[chosen], batch_size=size)
        for answer, row in zip(answers, rows[chosen], strict=True):
            assert_alike(answer, row, FLOAT16)


def test_only_the_top_experts_run_in_one_pass_over_one_trunk(selective_project, pairs, monkeypatch):
    model = cvqa.load(selective_project / layout.MODEL, device="cpu")
    passes, adapting = [], lora.adapting
    monkeypatch.setattr(lora, "adapting", lambda shares: passes.append(shares) or adapting(shares))
    trunks = spy(monkeypatch, Blip, "question_trunk")
    answers = model.ask_many(pairs[:5])
    assert [len(state["tokens"]) for (state,) in trunks] == [5]
    [shares] = passes
    assert sum(len(questions) for _, questions in shares) == 5 * 2
    assert [len(answer.experts) for answer in answers] == [2] * 5
    model.ask(*pairs[0])
    assert len(passes[-1]) == 2 < len(model.tasks)


def test_a_model_without_proposals_generates_nothing(paper_project, pairs, monkeypatch):
    monkeypatch.delattr("cvqa.backbones.base.Backbone.propose")
    assert cvqa.load(paper_project / layout.MODEL, device="cpu").ask(*pairs[0]).confidence > 0


def test_threads_get_the_answers_they_get_alone(model, pairs):
    alone = [model.ask(*pair) for pair in pairs[::6]]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda pair: model.ask(*pair), pairs[::6])) == alone


def test_recent_images_are_remembered_by_content(model_folder, pairs, monkeypatch, tmp_path):
    model = cvqa.load(model_folder, device="cpu", remembered_images=2)
    encoded = spy(monkeypatch, Blip, "image_trunk")
    a, b, c = sorted({image for image, _ in pairs})[:3]
    counts = []
    for image in (a, b, a, c, a, b):
        (tmp_path / "frame.png").write_bytes(image.read_bytes())
        model.ask(tmp_path / "frame.png", "What?")
        counts.append(len(encoded))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_a_path_bytes_and_a_pil_image_get_one_answer(model, pairs):
    path, question = pairs[0]
    with Image.open(path) as opened:
        answers = [model.ask(i, question) for i in (str(path), path.read_bytes(), opened)]
    assert answers == [model.ask(path, question)] * 3


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "GIF"),
        ("I;16", "PNG"),
        ("F", "TIFF"),
    ],
)
def test_a_pil_image_is_seen_as_its_file_is(mode, kind):
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 4), np.uint8)
    deep = Image.fromarray(noise[..., 0].astype(np.uint16) * 257)
    image = (deep if mode in ("I;16", "F") else Image.fromarray(noise)).convert(mode)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    image.save(file, kind, exif=exif)
    assert load_image(image_file(Image.open(file))) == load_image(file.getvalue())


@pytest.mark.parametrize(
    ("image", "question", "message"),
    [
        ("absent.png", "What?", "absent.png is missing"),
        (".", "What?", "is not a file"),
        (__file__, "What?", "test_model.py: The image is empty, or not an image"),
        ("https://localhost/a.png", "What?", "is a URL"),
        (7, "What?", "a path, bytes or a PIL image, not int"),
        (b"", " \n", "question is empty"),
        (b"", None, "text, not NoneType"),
        (b"", "caf\udce9?", "not valid Unicode"),
        pytest.param(b"", "a" * 10_001, "over 10,000 characters", id="long"),
    ],
)
def test_bad_input_is_named(model, image, question, message):
    with pytest.raises(CvqaError, match=message):
        model.ask(image, question)


def test_a_bad_pair_is_raised_or_returned_in_its_place(model, pairs):
    mixed = [pairs[0], ("absent.png", "What?"), "What?"]
    with pytest.raises(CvqaError, match=r"pairs\[1\]: absent.png is missing"):
        model.ask_many(mixed)
    good, *bad = model.ask_many(iter(mixed), batch_size=2, return_errors=True)
    assert good == model.ask(*pairs[0])
    assert [type(error) for error in bad] == [CvqaError] * 2
    assert model.ask_many([]) == []


def test_a_long_question_is_flagged_and_leaves_its_neighbour_alone(model, pairs):
    short, long = model.ask_many([pairs[0], (pairs[0][0], "what is the color " * 20)])
    assert long.truncated
    assert_alike(short, asdict(model.ask(*pairs[0])), FLOAT16)


def test_an_uncertified_model_guesses_and_says_why(selective_project, pairs):
    answer = cvqa.load(selective_project / layout.MODEL, device="cpu").ask(*pairs[0])
    assert answer.abstained
    assert answer.answer == held_out(selective_project)[0][0]["answer"]
    assert "not proved accurate enough to vouch for any answer" in answer.reason


def test_a_threshold_splits_the_answers(smoke_project, model_copy, pairs):
    probability = np.array([row["probability"] for row in held_out(smoke_project)[0]])
    ordered = np.sort(probability)
    threshold = ordered[(gap := np.diff(ordered).argmax()) : gap + 2].mean()
    manifest, record = read_manifest(model_copy), read_record(model_copy / "calibration.json")
    record["steps"]["count"]["threshold"] = {"value": threshold, "rows": 9, "images": 9}
    record["abstain"]["unfamiliar"] = False
    for step in record["steps"].values():
        step["selector"] = None  # So that the threshold is one of the pooled probability.
    write_record(model_copy / "calibration.json", record)
    seal(model_copy, manifest.model_copy(update={"risk": 0.2}))
    answers = cvqa.load(model_copy, device="cpu").ask_many(pairs)
    assert [answer.abstained for answer in answers] == list(probability < threshold)
    reasons = {answer.abstained: answer.reason for answer in answers}
    assert reasons[False] is None
    assert "not sure enough: an answer needs a confidence of" in reasons[True]


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=8), st.floats(0, 1))
def test_alternatives_never_overtake_the_answer_or_exceed_what_it_leaves(mass, confidence):
    probabilities = sorted((part / sum(mass) for part in mass), reverse=True)[:5]
    names = list("abcde")[: len(probabilities)]
    figures = [other.confidence for other in rank_alternatives(names, probabilities, confidence)]
    assert [confidence, *figures] == sorted([confidence, *figures], reverse=True)
    assert confidence + sum(figures) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("confidence", "expected"), [(0.5, [0.3, 0.2]), (0.75, [0.15, 0.1]), (0.25, [0.15, 0.1])]
)
def test_alternatives_by_hand(confidence, expected):
    others = rank_alternatives(["a", "b", "c"], [0.5, 0.3, 0.2, 0.0], confidence)
    assert [other.confidence for other in others] == pytest.approx(expected)


def test_loading_leaves_the_callers_random_numbers_alone(paper_project):
    before = torch.get_rng_state()
    cvqa.load(paper_project / layout.MODEL, device="cpu")
    assert torch.equal(before, torch.get_rng_state())


def test_importing_and_help_need_no_torch():
    code = (
        "import sys, cvqa; from cvqa import *; from cvqa.cli.main import app; "
        "app(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(command in done.stdout for command in ("predict", "serve", "export"))
