"""DualPrompt and InfLoRA, inside each backbone's attention."""

import pytest
import torch
from torch.nn.functional import normalize, scaled_dot_product_attention

from cvqa.backbones.blip_layers import cross_attend
from cvqa.backbones.encoder import padding_bias
from cvqa.baselines import batch as batches
from cvqa.baselines.inflora import free_directions, widen
from cvqa.baselines.method import gradients
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project import Project
from tests.baselines.support import make_run, snapshot

pytestmark = pytest.mark.xdist_group("baselines")

KINDS = ["blip", "vilt", "flava"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["dualprompt", "inflora"])
def test_keys_and_values_both_get_a_gradient_and_the_backbone_none(
    name, kind, projects, monkeypatch
):
    monkeypatch.chdir(projects[kind])
    run = make_run(name)
    method, step = run.method_after(0), run.step(0)
    method.enter(step)
    body = method.body()
    assert all(key.startswith("parts.") for key in body)
    found = gradients(method.loss(step.train[:8]), list(body.values()))
    for key, gradient in zip(body, found, strict=True):
        halves = gradient if gradient.ndim == 3 else [gradient]  # a prompt is keys, then values
        assert all(half.abs().max() > 1e-9 for half in halves), key


def test_a_prefix_in_blip_equals_plain_attention_over_longer_keys(in_smoke_project):
    torch.manual_seed(0)
    backbone = Project().cache().backbone
    block, width = backbone.joint_layers[-1].crossattention, backbone.width
    attention = block.self
    for linear in (attention.key, attention.value):
        linear.bias.data.normal_()
    hidden, memory, prefix = (torch.randn(*s, width) for s in ((2, 3), (2, 5), (2, 2, 4)))
    mask = torch.tensor([[True] * 5, [True] * 3 + [False] * 2])

    def split(tokens):
        return tokens.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)

    context = scaled_dot_product_attention(
        split(attention.query(hidden)),
        split(torch.cat([prefix[0], attention.key(memory)], dim=1)),
        split(torch.cat([prefix[1], attention.value(memory)], dim=1)),
        padding_bias(mask, 4),
    )
    expected = block.output(context.transpose(1, 2).flatten(2), hidden)
    found = cross_attend(block, hidden, memory, padding_bias(mask), lambda *_: tuple(prefix))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_prefix_of_the_tokens_own_keys_and_values_changes_nothing(kind, projects, monkeypatch):
    monkeypatch.chdir(projects[kind])
    run = make_run("dualprompt")
    backbone, state = run._method.backbone, batches.states(run.step(0).train[:1])
    index = backbone.adapted_joint_layers[-1]
    attention = backbone.attention(index)

    def top(scale):
        def doubled(tokens, bias):
            return attention.key(tokens), scale * attention.value(tokens)

        return backbone.top(state, {index: doubled})

    torch.testing.assert_close(top(1), backbone.top(state), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(top(5), backbone.top(state), atol=1e-3)


def test_dualprompt_freezes_a_tasks_prompts_and_chooses_by_key(in_smoke_project):
    run = make_run("dualprompt")
    first = snapshot(run.method_after(0).prompts)
    method = run.method_after(2)
    assert len(method.kept) == 2
    for name, frozen in method.kept.items():
        assert len(frozen) == 2
        assert frozen[0].equal(first[name])
    rows = run.step(0).train[:3]
    queries = batches.unadapted(rows)
    method.kept["key"], method.prompts["key"].data = queries[[2, 0]], queries[1]
    assert method.choose(rows).tolist() == [1, 2, 0]


@pytest.mark.parametrize("name", ["dualprompt", "inflora"])
def test_other_tasks_answers_are_left_alone(name, in_smoke_project):
    run = make_run(name, "expert.use_proposals=false", tasks=["count", "color"])
    before = run.method_after(0).head.weight.detach().clone()
    method = run.method_after(1)
    shared = method.head.vocabulary.shared_with(run.step(1).answers)[: len(before)]
    unchanged = (method.head.weight[: len(before)] == before).all(1)
    assert unchanged.tolist() == [not known for known in shared]
    assert unchanged.any()


def test_inflora_keeps_its_precision_when_the_backbone_is_bfloat16(in_smoke_project):
    run = make_run("inflora")
    method, rows = run.method_after(0), run.step(0).train[:4]
    full, method.backbone.precision = method.encode(rows), torch.bfloat16
    assert method.encode(rows).equal(full)
    assert not method.backbone.top(batches.states(rows)).equal(full)


def test_dualprompt_needs_two_layers(in_smoke_project):
    with pytest.raises(CvqaError, match="adapted_layers to be 2 or more"):
        make_run("dualprompt", "backbone.adapted_layers=1").record()


@pytest.mark.parametrize("kind", KINDS)
def test_infloras_update_is_orthogonal_to_the_stored_subspace(kind, projects, monkeypatch):
    monkeypatch.chdir(projects[kind])
    run = make_run("inflora")

    def keys_and_values(method):
        layers = {index: method.backbone.attention(index) for index in method.branches}
        return {i: torch.cat([a.key.weight, a.value.weight]).detach() for i, a in layers.items()}

    method = run.method_after(0)
    before, bases = keys_and_values(method), snapshot(method.kept)
    for index, after in keys_and_values(run.method_after(1)).items():
        update, basis = after - before[index], bases[str(index)]
        assert basis.shape[1] > 0
        assert (update @ basis).norm() < 1e-3 * update.norm()


def test_the_stored_subspace_grows_by_as_little_as_covers_its_share():
    turn = torch.linalg.qr(torch.randn(4, 4, generator=torch.Generator().manual_seed(0))).Q
    covariance = turn @ torch.diag(torch.tensor([8.0, 5.0, 3.0, 2**0.5])) @ turn.T  # squares: 100
    none = torch.zeros(4, 0)
    assert [widen(none, covariance, s).shape[1] for s in (0.6, 0.88, 0.9, 0.99)] == [1, 2, 3, 4]
    energies, directions = free_directions(covariance, turn[:, :1])
    assert energies.tolist() == pytest.approx([25, 9, 2], abs=1e-3)
    assert (normalize(directions.T) @ turn).abs().argmax(1).tolist() == [1, 2, 3]
