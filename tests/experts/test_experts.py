import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from cvqa.experts.runner import ExpertRunner
from cvqa.pipeline.jobs.work import open_task, open_workbench
from peft import PeftModel

from cvqa.backbones.base import Proposal
from cvqa.backbones.cache import FeatureCache
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import folder_digest
from cvqa.experts.cells import compute_cells
from cvqa.experts.expert import load_expert, train_expert
from cvqa.experts.heads import PretrainedHead
from cvqa.experts.losses import binary_loss, softmax_loss
from cvqa.experts.params import ExpertParams
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.accuracy import vqa_score
from cvqa.metrics.rules import OFFICIAL
from cvqa.pipeline.sections import read_section
from cvqa.storage import layout
from cvqa.storage.files import copy
from cvqa.storage.parquet import read_table

ROWS = list(range(12))


@pytest.fixture
def bench(smoke_project, monkeypatch):
    monkeypatch.chdir(smoke_project)
    return open_workbench("random")


def load_task(bench, name="color"):
    return open_task(name, bench, read_section("expert", ExpertParams))


def train(bench, folder, name="color", **changes):
    params = read_section("expert", ExpertParams).model_copy(update=changes)
    train_expert(bench.backbone, load_task(bench, name), params, folder)
    return json.loads((folder / "expert.json").read_text())["training"]


@pytest.mark.parametrize("shows_answer", [True, False])
def test_auto_keeps_the_image_term_only_where_it_holds_on_validation_rows(
    bench, tmp_path, shows_answer
):
    task = load_task(bench, "count")
    answers = sorted({own[0] for own in task.references})
    shown = np.array([answers.index(own[0]) for own in task.references])
    shown[task.rows("val")] += not shows_answer  # What training taught is then wrong.
    task._images = np.eye(bench.backbone.image_width)[shown]
    params = read_section("expert", ExpertParams)
    for sees in ("auto", shows_answer):
        changed = params.model_copy(update={"head_sees_image": sees, "epochs": 0})
        train_expert(bench.backbone, task, changed, tmp_path / str(sees))
    assert folder_digest(tmp_path / "auto") == folder_digest(tmp_path / str(shows_answer))


def test_plain_peft_loads_an_expert_and_agrees_with_the_runner(bench):
    task, backbone = load_task(bench), bench.backbone
    expert = load_expert(layout.EXPERTS / "color", backbone)
    state, proposals = task.states.batch(ROWS), task.proposed(ROWS)
    images = task.pooled_images(ROWS)
    [ours] = ExpertRunner(backbone).logits(state, proposals, [(expert, len(ROWS))], images)
    unadapted = expert.head(backbone.top(state), proposals, images)
    PeftModel.from_pretrained(backbone.model, str(layout.EXPERTS / "color"))
    adapted = expert.head(backbone.top(state), proposals, images)
    torch.testing.assert_close(ours, adapted, atol=1e-4, rtol=0)
    assert not torch.allclose(ours, unadapted, atol=1e-2)


def test_a_head_scores_given_answers_by_their_columns(bench):
    task, expert = load_task(bench), load_expert(layout.EXPERTS / "color", bench.backbone)
    asked = ExpertRunner(bench.backbone).consult(
        task.states.batch([0]), task.proposed([0]), [(expert, 1)], task.pooled_images([0])
    )
    [shares] = asked.logits[0].softmax(1)
    [scored] = asked.score([[f"{expert.vocabulary.answers[1].upper()}.", "no such answer"]])
    assert scored.log_probs.exp().tolist() == pytest.approx([float(shares[1]), 0])
    assert scored.chosen.tolist() == [int(shares.argmax()) == 1, False]


def test_experts_sharing_a_pass_or_racing_in_threads_answer_as_they_do_alone(bench):
    task, runner = load_task(bench), ExpertRunner(bench.backbone)
    experts = [load_expert(layout.EXPERTS / name, bench.backbone) for name in ("color", "exist")]

    def ask(*chosen):
        rows = ROWS * len(chosen)
        shares = [(expert, len(ROWS)) for expert in chosen]
        return runner.logits(
            task.states.batch(rows), task.proposed(rows), shares, task.pooled_images(rows)
        )

    alone = [ask(expert)[0] for expert in experts]
    torch.testing.assert_close(ask(*experts), alone, atol=1e-4, rtol=0)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close([found for [found] in pool.map(ask, experts * 8)], alone * 8)


def test_training_depends_on_no_other_task_and_leaves_the_backbone_alone(bench, tmp_path):
    before = {name: weight.clone() for name, weight in bench.backbone.model.state_dict().items()}
    train(bench, tmp_path / "count", "count")
    train(bench, tmp_path / "color")
    assert folder_digest(tmp_path / "color") == layout.expert_digest(layout.EXPERTS / "color")
    torch.testing.assert_close(bench.backbone.model.state_dict(), before, atol=0, rtol=0)
    assert not any(weight.requires_grad for weight in bench.backbone.model.parameters())


def test_early_stopping_keeps_the_best_epoch(bench, tmp_path):
    history = train(
        bench, tmp_path / "e", head_learning_rate=0.05, head_epochs=0, epochs=30, patience=2
    )
    losses = [epoch["loss"] for epoch in history["validation"]]
    assert len(losses) == history["best_epoch"] + 3 < 31
    task, expert = load_task(bench), load_expert(tmp_path / "e", bench.backbone)
    rows = task.rows("val")
    shares = [(expert, len(rows))]
    [logits] = ExpertRunner(bench.backbone).logits(
        task.states.batch(rows), task.proposed(rows), shares, task.pooled_images(rows)
    )
    kept = softmax_loss(logits, task.scores(expert.head.vocabulary, rows))
    assert kept.item() == pytest.approx(min(losses), abs=2e-3)


def test_a_head_trained_alone_needs_no_backbone_pass_and_gives_the_same_cell(bench, tmp_path):
    task, runner = load_task(bench), ExpertRunner(bench.backbone)
    bench.backbone.top = None
    assert train(bench, tmp_path / "e", epochs=0)["best_epoch"] == 1
    expert = load_expert(tmp_path / "e", bench.backbone)
    [cell] = compute_cells(runner, [expert], task, None)
    del bench.backbone.top
    [logits] = runner.logits(
        task.states.batch(ROWS),
        task.proposed(ROWS),
        [(expert, len(ROWS))],
        task.pooled_images(ROWS),
    )
    expected = (logits.softmax(-1) * task.scores(expert.head.vocabulary, ROWS)).sum(-1)
    np.testing.assert_allclose(cell["expected_score"][: len(ROWS)], expected, atol=2e-3)


def test_bfloat16_trains_to_nearly_the_same_loss(bench, tmp_path):
    exact = train(bench, tmp_path / "exact", epochs=1)["validation"][-1]["loss"]
    bench.backbone.precision = torch.bfloat16
    mixed = train(bench, tmp_path / "mixed", epochs=1)["validation"][-1]["loss"]
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.1)


def test_an_untrained_head_says_what_the_backbone_generates(bench):
    task, backbone = load_task(bench), bench.backbone
    proposals = task.proposed(ROWS)
    said = [row[0].text for row in proposals]
    vocabulary = Vocabulary(["yes", "no", "red", "red and blue", "left"], OFFICIAL)
    logits = PretrainedHead(vocabulary, backbone)(backbone.top(task.states.batch(ROWS)), proposals)
    columns = [[*vocabulary.answers, *(p.text for p in row)] for row in proposals]
    assert [row[best] for row, best in zip(columns, logits.argmax(-1), strict=True)] == said


def test_a_proposal_keeps_its_logit_when_the_vocabulary_spells_it_otherwise(bench):
    backbone, features = bench.backbone, load_task(bench).unadapted([0])
    token = backbone.output_layer(features).argmax().item()
    head = PretrainedHead(Vocabulary(["3", "two"], OFFICIAL), backbone)
    best = backbone.output_layer(features).max().item() + 0.5
    logits = head(features, [[Proposal("2", token, 0.0)]])[0].tolist()
    assert logits[0] < best
    assert logits[1:] == [pytest.approx(best), -np.inf]


def test_a_cells_utilities_follow_from_its_logits(bench):
    cell = pd.read_parquet(layout.cell_file("exist", "color")).dropna().set_index("id")
    answers = json.loads((layout.EXPERTS / "exist/expert.json").read_text())["answers"]
    references = pd.read_parquet(layout.task_file("color")).set_index("id")["answers"]
    proposals = pd.read_parquet(layout.features_file("color")).set_index("id")["proposals"]
    assert cell["expected_score"].max() > 0
    for question, row in cell.iterrows():
        texts = answers + [proposal["text"] for proposal in proposals[question]]
        scores = np.array([vqa_score(text, list(references[question])) for text in texts])
        odds = np.exp(row["logits"].astype(float))
        assert row["expected_score"] == pytest.approx(odds @ scores / odds.sum(), abs=1e-3)
        assert row["top_score"] == pytest.approx(scores[odds.argmax()])
        assert row["top_answer"] == texts[odds.argmax()]


@pytest.mark.parametrize("name", ["head.safetensors", "adapter_model.safetensors", "expert.json"])
def test_a_damaged_expert_file_is_named(bench, tmp_path, name):
    copy(layout.EXPERTS / "color", tmp_path / "e")
    (tmp_path / "e" / name).write_bytes((tmp_path / "e" / name).read_bytes()[:40])
    with pytest.raises(CvqaError, match=f"{name} is damaged"):
        load_expert(tmp_path / "e", bench.backbone)


def test_the_cache_mends_cut_files_and_refuses_a_changed_image(bench, tmp_path, monkeypatch):
    rows = read_table(layout.task_file("color")).slice(0, 3).to_pydict()
    paths = {image: tmp_path / image for image in rows["image"]}
    for image, path in paths.items():
        copy(layout.STREAM / "images" / f"{image}.png", path)
    backbone = bench.backbone
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))

    def read():
        states = FeatureCache(backbone, paths).states(rows["image"], rows["question"], "color")
        return states.batch([0, 1, 2])

    def cut_files():
        for path in (tmp_path / "store").rglob("*.safetensors"):
            path.write_bytes(path.read_bytes()[:-5])

    first = read()
    cut_files()
    torch.testing.assert_close(read(), first, atol=0, rtol=0)
    cut_files()
    paths[rows["image"][0]].write_bytes(b"another picture")
    with pytest.raises(CvqaError, match="has changed since the data was read"):
        read()


def test_losses_by_hand():
    logits = torch.tensor([[0.0, np.log(3), -np.inf]] * 2).float()
    scores = torch.tensor([[0.3, 1.0, 0.0], [0.0, 0.0, 0.0]])
    assert softmax_loss(logits, scores).item() == pytest.approx(-np.log(0.3 / 4 + 3 / 4) / 2)
    by_cell = [np.log(2), np.log(4 / 3), 0, np.log(2), np.log(4), 0]
    assert binary_loss(logits, scores).item() == pytest.approx(np.mean(by_cell))
