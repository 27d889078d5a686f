"""Training the router at one step of the stream."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from cvqa.core.hashing import derive_seed
from cvqa.routing.examples import RouterExamples
from cvqa.routing.params import RouterParams
from cvqa.routing.router import Autoencoders, Perceptron, Prototypes, Router
from cvqa.routing.tables import Tables

_WARM_UP = 100
_MAX_GRADIENT_NORM = 1.0
_NETWORKS: dict[str, type[Router]] = {"autoencoder": Autoencoders, "prototype": Prototypes}


def utility_loss(logits: Tensor, utilities: Tensor, entropy: float) -> Tensor:
    """Mean over rows of -sum_t w_t U_t - lambda H(w), with w = softmax(logits) (Eq. 7).

    It is least at w = softmax(E[U | input] / lambda). Both tensors are (rows, experts).
    """
    log_weights = logits.log_softmax(-1)
    return -(log_weights.exp() * (utilities - entropy * log_weights)).sum(-1).mean()


def train_router(examples: RouterExamples, earlier: Router | None, params: RouterParams) -> Router:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(params.seed, examples.seen[-1]))
        network = _NETWORKS.get(params.kind, Perceptron)
        router: Router = network(examples.inputs.shape[1], params.hidden, examples.seen)
        if earlier:
            router.start_from(earlier)
        if isinstance(router, Prototypes):
            own = examples.inputs[examples.task == len(examples.seen) - 1]
            router.add(torch.tensor(own).float(), examples.widths, params.entropy)
        elif earlier or network is Autoencoders:  # With one expert, a softmax has nothing to learn.
            _fit(router.train(), examples, params)
    return router.eval()


def train_routers(tables: Tables, tasks: Sequence[str], params: RouterParams) -> list[Router]:
    """The router of every step, as the `steps` and `router` stages would make them."""
    routers: list[Router] = []
    for count in range(1, len(tasks) + 1):
        examples = RouterExamples.gather(tables, tasks[:count], params)
        routers.append(train_router(examples, routers[-1] if routers else None, params))
    return routers


def _fit(router: Router, examples: RouterExamples, params: RouterParams) -> None:
    inputs, utilities = torch.tensor(examples.inputs).float(), torch.tensor(examples.utilities)
    tasks = torch.tensor(examples.task)
    is_new = tasks == len(examples.seen) - 1
    fresh, replayed = (_batches(r.nonzero()[:, 0], params.batch_size) for r in (is_new, ~is_new))

    def next_loss() -> Tensor:
        if isinstance(router, Autoencoders):
            return router.error(-1, inputs[next(fresh)]).mean()
        rows = torch.cat([next(fresh), next(replayed)])
        logits = router(inputs[rows])
        mistakes = torch.nn.functional.cross_entropy(logits, tasks[rows])
        if params.kind == "task_id":
            return mistakes
        return utility_loss(logits, utilities[rows], params.entropy) + params.anchor * mistakes

    trained = router.coders[-1] if isinstance(router, Autoencoders) else router
    steps = max(params.min_steps, params.epochs * math.ceil(is_new.sum() / params.batch_size))
    # The paper's warm-up of at least 100 steps would never end on a small task.
    warm_up = max(min(_WARM_UP, steps // 2), steps // 10)
    optimizer = _Adam(weights := list(trained.parameters()))
    for done in range(steps):
        trained.zero_grad()
        next_loss().backward()
        torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, foreach=True)
        pace = min((done + 1) / (warm_up + 1), (steps - done) / (steps - warm_up))
        optimizer.step(params.learning_rate * pace)


def _batches(rows: Tensor, size: int) -> Iterator[Tensor]:
    while True:
        yield from rows[torch.randperm(len(rows))].split(size)


class _Adam:
    """torch's functional Adam. Its class imports the compiler, which outlasts a whole step."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights = list(weights)
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._counts = [torch.zeros(()) for _ in weights]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        adam(
            self._weights, gradients, self._means, self._squares, [], self._counts,
            fused=True, lr=learning_rate, beta1=0.9, beta2=0.999, eps=1e-8,
            weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip
