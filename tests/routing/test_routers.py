import numpy as np
import pytest
import torch
from scipy.special import softmax

from cvqa.routing.buffer import RouterExamples
from cvqa.routing.params import RouterParams
from cvqa.routing.router import Router, train_router
from cvqa.routing.training import _descend, perceptron, utility_loss

KINDS = ["utility", "task_id", "autoencoder"]
EXPERTS = ["a", "b", "c"]
# Mean utility of each expert (columns) on each task (rows). On task c, expert a is best.
UTILITIES = np.array([[0.7, 0.5, 0.55], [0.3, 0.6, 0.55], [0.65, 0.4, 0.5]])
CENTRES = 2 * np.random.default_rng(0).normal(size=(3, 16))


def learn(params, noise=0.0):
    random, router = np.random.default_rng(1), None
    for count in (1, 2, 3):
        task = np.repeat(np.arange(count), 200)
        # Utilities are noisy, and only their expectation may matter.
        swing = 0.25 * np.outer((-1) ** np.arange(len(task)), [1, -1, 1])
        utilities = (UTILITIES[task] + swing)[:, :count].astype(np.float32)
        inputs = CENTRES[task] + noise * random.normal(size=(len(task), 16))
        router = train_router(
            RouterExamples(EXPERTS[:count], task, inputs, utilities), router, params
        )
    return router


def test_the_loss_by_hand():
    logits, utilities = torch.tensor([[0.0, np.log(3)]]), torch.tensor([[1.0, 0.2]])
    entropy = 0.25 * np.log(4) + 0.75 * np.log(4 / 3)
    assert utility_loss(logits, utilities, 0.1).item() == pytest.approx(-0.4 - 0.1 * entropy)


@pytest.mark.parametrize("entropy", [0.1, 0.5])
def test_training_reaches_the_closed_form_optimum(entropy):
    router = learn(RouterParams(entropy=entropy, anchor=0.0, min_steps=500, learning_rate=1e-3))
    np.testing.assert_allclose(router.weights(CENTRES), softmax(UTILITIES / entropy, 1), atol=0.03)


def test_without_entropy_the_best_expert_takes_all():
    router = learn(
        RouterParams(entropy=0.0, anchor=0.0, hidden=[], learning_rate=0.01, min_steps=300)
    )
    np.testing.assert_allclose(router.weights(CENTRES), np.eye(3)[[0, 1, 0]], atol=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_every_router_is_seeded_saves_and_ignores_batch_mates(kind, tmp_path):
    params = RouterParams(kind=kind, anchor=0.0, min_steps=100, learning_rate=0.01)
    state = torch.get_rng_state()
    router = learn(params, noise=0.1)
    weights = router.weights(CENTRES)
    assert weights.argmax(1).tolist() == ([0, 1, 0] if kind == "utility" else [0, 1, 2])
    np.testing.assert_allclose(weights.sum(1), 1)
    np.testing.assert_allclose(router.weights(CENTRES[1:2]), weights[1:2], atol=1e-5)
    router.save(tmp_path / "first")
    learn(params, noise=0.1).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    np.testing.assert_array_equal(Router.load(tmp_path / "first").weights(CENTRES), weights)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("scale", [0.01, 1.0], ids=["unclipped", "clipped"])
def test_the_optimiser_equals_torchs_adam_with_clipping(scale):
    ours, theirs = (
        torch.nn.ParameterList([torch.tensor([1.0, -2.0]), torch.tensor([0.5])]) for _ in range(2)
    )

    def loss(weights):
        return scale * sum((weight**4).sum() for weight in weights)

    _descend(ours, lambda: loss(ours), 1, RouterParams(min_steps=5, learning_rate=0.3))
    reference = torch.optim.Adam(theirs.parameters())
    for rate in (0.1, 0.2, 0.3, 0.2, 0.1):
        reference.zero_grad()
        loss(theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        reference.param_groups[0]["lr"] = rate
        reference.step()
    torch.testing.assert_close(list(ours), list(theirs))


def test_prototypes_by_hand(tmp_path):
    """Each part counts by its cosine alone, and a later step moves no earlier prototype."""
    params = RouterParams(kind="prototype", entropy=0.5)
    inputs = np.array([[2.0, 0, 0, 9], [4, 0, 0, 1], [0, 1, 5, 5]])
    first = RouterExamples(["a"], np.zeros(2, int), inputs[:2], np.ones((2, 1)), [2, 2])
    second = RouterExamples(["a", "b"], np.array([0, 1]), inputs[1:], np.ones((2, 2)), [2, 2])
    train_router(second, train_router(first, None, params), params).save(tmp_path / "router")
    cosines = np.array([(0.6 + 1) / 2, (0.8 + 0.5**0.5) / 2])
    found = Router.load(tmp_path / "router").weights(np.array([[3.0, 4, 0, 100]]))
    np.testing.assert_allclose(found[0], softmax(cosines / 0.5), atol=1e-6)


def test_numpy_answers_as_the_network_that_torch_trained():
    router, network = learn(RouterParams(hidden=[8, 5])), perceptron(16, [8, 5], 3).eval()
    weights = {name.removeprefix("layers."): torch.tensor(w) for name, w in router.state.items()}
    network.load_state_dict(weights)
    expected = network(torch.tensor(CENTRES).float()).softmax(-1).detach()
    np.testing.assert_allclose(router.weights(CENTRES), expected, atol=1e-6)
