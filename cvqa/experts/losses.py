"""Losses of logits (batch, columns) against soft scores. A dead column's logit is -inf."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot, pad

from cvqa.backbones.device import moved

DEAD_LOGIT = -1e4  # has the probability of -inf, without its NaNs
COSINE_SCALE = 30.0
"""Logits per unit of cosine, in LDAM and GCL."""
_REWEIGHT_FROM = 0.8  # LDAM's epoch 160 of 200
_BETA = 0.9999

Loss = Callable[[Tensor, Tensor, float], Tensor]
"""Of logits, scores, and the share of training that is done."""


def softmax_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """Mean over rows of -log sum_a s_a softmax(logits)_a: the log of the expected score.

    With one reference this is cross-entropy. With ten it does not spend probability on every stray
    answer, as cross-entropy would. Rows in which no column scores add 0.
    """
    log_scores = scores.log().clamp(min=DEAD_LOGIT)
    log_expected = (logits.clamp(min=DEAD_LOGIT).log_softmax(-1) + log_scores).logsumexp(-1)
    return -(log_expected * scores.any(-1)).mean()


def binary_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """The paper's: binary cross-entropy, averaged over rows and columns."""
    return binary_cross_entropy_with_logits(logits.clamp(min=DEAD_LOGIT), scores)


def ldam_loss(
    logits: Tensor, scores: Tensor, counts: Tensor, margin: float, reweight: bool
) -> Tensor:
    """Cross-entropy after the best answer k gives up a margin of `margin` * (n_min / n_k)^(1/4).

    With `reweight`, rows count in inverse proportion to their answer's effective number.
    Cao et al., 2019.
    """
    labels, margins = scores.argmax(-1), margin * (counts.min() / counts) ** 0.25
    logits = logits - COSINE_SCALE * margins * one_hot(labels, len(counts))
    weights = 1 / (1 - _BETA ** counts[labels]) if reweight else torch.ones_like(logits[:, 0])
    return _hard_loss(logits, labels, weights * scores.any(-1))


def gcl_loss(logits: Tensor, scores: Tensor, counts: Tensor, margin: float) -> Tensor:
    """Cross-entropy after every column k gives up `margin` * |noise| * d_k / max d.

    d_k = log n_max - log n_k, and the noise is N(0, 1/9), clipped to 1. Li et al., 2022.
    """
    rarity = (counts.max() / counts).log()
    rarity = rarity / rarity.max().clamp(min=1e-12)  # 0 throughout, if all counts are equal
    noise = moved((torch.randn(logits.shape) / 3).abs().clamp(max=1), logits.device)
    logits = logits - COSINE_SCALE * margin * noise * rarity
    return _hard_loss(logits, scores.argmax(-1), scores.any(-1).float())


def make_loss(name: str, counts: Sequence[int], margin: float) -> Loss:
    """The loss to train with. `counts` are of the vocabulary; any other column counts as 1."""
    known = torch.tensor(counts, dtype=torch.float32)

    def loss(logits: Tensor, scores: Tensor, progress: float) -> Tensor:
        if name in _PLAIN:
            return _PLAIN[name](logits, scores)
        every = moved(pad(known, (0, logits.shape[1] - len(known))).clamp(min=1), logits.device)
        if name == "gcl":
            return gcl_loss(logits, scores, every, margin)
        return ldam_loss(logits, scores, every, margin, progress >= _REWEIGHT_FROM)

    return loss


def validation(batches: Iterable[tuple[Tensor, Tensor]], name: str) -> dict[str, float]:
    """The mean loss, without margins or noise, and the mean score of the top answer."""
    totals, rows = [], 0
    for logits, scores in batches:
        loss = _PLAIN.get(name, softmax_loss)(logits, scores)
        top = scores.gather(1, logits.argmax(-1, keepdim=True)).mean()
        totals.append(torch.stack([loss, top]) * len(logits))
        rows += len(logits)
    return dict(zip(("loss", "score"), (torch.stack(totals).sum(0) / rows).tolist(), strict=True))


def _hard_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    losses = cross_entropy(logits.clamp(min=DEAD_LOGIT), labels, reduction="none")
    return weights @ losses / weights.sum().clamp(min=1)


_PLAIN = {"softmax": softmax_loss, "binary": binary_loss}
