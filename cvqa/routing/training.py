"""Training cvqa's own router networks at one step of the stream."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from cvqa.routing.buffer import RouterExamples
from cvqa.routing.interfaces import State
from cvqa.routing.params import RouterParams

_WARM_UP = 100
_MAX_GRADIENT_NORM = 1.0
_INITIAL_SPREAD = 0.02
_DROPOUT = 0.1


def utility_loss(logits: Tensor, utilities: Tensor, entropy: float) -> Tensor:
    """Mean over rows of -sum_t w_t U_t - lambda H(w), with w = softmax(logits) (Eq. 7).

    It is least at w = softmax(E[U | input] / lambda). Both tensors are (rows, experts).
    """
    log_weights = logits.log_softmax(-1)
    return -(log_weights.exp() * (utilities - entropy * log_weights)).sum(-1).mean()


def perceptron(width: int, hidden: Sequence[int], experts: int) -> nn.Sequential:
    layers = nn.Sequential()
    for size in hidden:
        layers.extend([_linear(width, size), nn.LayerNorm(size), nn.Dropout(_DROPOUT), nn.ReLU()])
        width = size
    return layers.append(_linear(width, experts))


@torch.random.fork_rng(devices=[])
def train_perceptron(
    examples: RouterExamples, earlier: State | None, params: RouterParams
) -> State:
    torch.manual_seed(params.seed)
    layers = perceptron(examples.inputs.shape[1], params.hidden, len(examples.seen))
    state = _take_over(nn.ModuleDict({"layers": layers}), earlier)
    inputs, utilities, tasks = map(
        torch.tensor, (examples.inputs, examples.utilities, examples.task)
    )
    is_new = tasks == len(examples.seen) - 1
    fresh, replayed = (_batches(rows, params.batch_size) for rows in (is_new, ~is_new))

    def next_loss() -> Tensor:
        rows = torch.cat([next(fresh), next(replayed)])
        logits = layers(inputs.index_select(0, rows))
        mistakes = nn.functional.cross_entropy(logits, tasks.index_select(0, rows))
        if params.kind == "task_id":
            return mistakes
        earned = utilities.index_select(0, rows)
        return utility_loss(logits, earned, params.entropy) + params.anchor * mistakes

    if earlier:  # With one expert, a softmax has nothing to learn.
        _descend(layers, next_loss, int(is_new.sum()), params)
    return state


@torch.random.fork_rng(devices=[])
def train_autoencoder(
    examples: RouterExamples, earlier: State | None, params: RouterParams
) -> State:
    torch.manual_seed(params.seed)
    inputs, is_new = torch.tensor(examples.inputs), examples.task == len(examples.seen) - 1
    code = min([*params.hidden, max((width := inputs.shape[1]) // 4, 1)])
    coders = nn.ModuleList(
        nn.Sequential(_linear(width, code), nn.ReLU(), _linear(code, width)) for _ in examples.seen
    )
    state = _take_over(nn.ModuleDict({"coders": coders}), earlier)
    fresh = _batches(torch.tensor(is_new), params.batch_size)

    def next_loss() -> Tensor:
        rows = inputs[next(fresh)]
        return (coders[-1](rows) - rows).square().sum(-1).mean()

    _descend(coders[-1], next_loss, int(is_new.sum()), params)
    return state


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_INITIAL_SPREAD)
    nn.init.zeros_(layer.bias)
    return layer


def _take_over(network: nn.Module, earlier: State | None) -> State:
    """Views of its weights, set to the last step's. What belongs to the new expert stays random."""
    state = {name: weight.numpy() for name, weight in network.state_dict().items()}
    for name, weight in (earlier or {}).items():
        state[name][: len(weight)] = weight
    return state


@torch.enable_grad()
def _descend(
    trained: nn.Module, next_loss: Callable[[], Tensor], rows: int, params: RouterParams
) -> None:
    steps = max(params.min_steps, params.epochs * math.ceil(rows / params.batch_size))
    # The paper's warm-up of at least 100 steps would never end on a small task.
    warm_up = max(min(_WARM_UP, steps // 2), steps // 10)
    weights: list[Tensor] = list(trained.parameters())
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    for done in range(steps):
        gradients = list(torch.autograd.grad(next_loss(), weights))
        norm = torch.linalg.vector_norm(torch.stack([*map(torch.linalg.vector_norm, gradients)]))
        if (shrink := _MAX_GRADIENT_NORM / (norm + 1e-6)) < 1:
            gradients = [gradient.mul_(shrink) for gradient in gradients]
        pace = min((done + 1) / (warm_up + 1), (steps - done) / (steps - warm_up))
        with torch.no_grad():  # The class of Adam imports the compiler, which outlasts a step.
            adam(
                weights, gradients, means, squares, [], counts,
                fused=True, lr=params.learning_rate * pace, beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=0, amsgrad=False, maximize=False,
            )  # fmt: skip


def _batches(marked: Tensor, size: int) -> Iterator[Tensor]:
    rows = marked.nonzero()[:, 0]
    while True:
        yield from rows[torch.randperm(len(rows))].split(size)
