"""How a generative expert or baseline learns: by the likelihood of the references."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from cvqa.backbones.base import Backbone, Scored
from cvqa.backbones.device import moved
from cvqa.backbones.trunk import collate
from cvqa.core.batching import chunks
from cvqa.experts.loop import Learner
from cvqa.experts.optimizing import expert_regimen
from cvqa.experts.options import option_logits
from cvqa.experts.params import ExpertParams
from cvqa.experts.task import Task

_LEAST_LOG_SCORE = -1e4  # has the weight of -inf, without its NaNs

Examples = Sequence[tuple[Task, int]]


def log_utility(scored: Scored, scores: Sequence[float], among_options: bool) -> Tensor:
    """log sum_a s_a p(a) over a row's candidates. The probabilities of options sum to 1."""
    log_probs = scored.log_probs
    if among_options:
        log_probs = option_logits(log_probs, scored.tokens).log_softmax(0)
    log_scores = moved(scores, log_probs.device).log().clamp(min=_LEAST_LOG_SCORE)
    return (log_probs + log_scores).logsumexp(0)


class WriterLearner(Learner):
    """Its loss is -log utility: the softmax loss of heads, with every text as a column.

    `recall` gives further rows for each batch.
    """

    advice = "lower its learning rate."

    def __init__(
        self,
        label: str,
        backbone: Backbone,
        train: Examples,
        val: Examples,
        params: ExpertParams,
        recall: Callable[[], Examples] = list,
    ) -> None:
        self._backbone, self._train, self._val, self._recall = backbone, train, val, recall
        self.label, self.train_rows, self.has_validation = label, len(train), bool(val)
        self.changing = [weight for weight in backbone.model.parameters() if weight.requires_grad]
        self.regimen = expert_regimen(self.changing, None, params)

    def gradients(
        self, batches: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        for places in batches:
            batch = [*(self._train[at] for at in places), *self._recall()]
            for part in _passes(batch):
                (_losses(self._backbone, part)[0].sum() / len(batch)).backward()
            yield

    def validate(self, head_only: bool) -> dict[str, float]:
        """The score is the mean utility, which needs no generation."""
        found = [torch.stack(_losses(self._backbone, part)) for part in _passes(self._val)]
        return dict(zip(("loss", "score"), torch.cat(found, 1).mean(1).tolist(), strict=True))


def _passes(rows: Examples) -> list[Examples]:
    longest = max(task.states.length(row) for task, row in rows)
    return list(chunks(rows, rows[0][0].states.most_rows(len(rows), longest)))


def _losses(backbone: Backbone, batch: Examples) -> tuple[Tensor, Tensor]:
    """Each row's loss and utility. A row in which nothing can score has neither."""
    state = collate([task.states.read(row) for task, row in batch], torch.device("cpu"))
    candidates = [task.candidates(row) for task, row in batch]
    scored = backbone.writing(state).score(list(map(list, candidates)))
    found = torch.stack(
        [
            log_utility(own, list(scores.values()), bool(task.options[row]))
            for (task, row), scores, own in zip(batch, candidates, scored, strict=True)
        ]
    )
    return -found * moved([any(own.values()) for own in candidates], found.device), found.exp()
