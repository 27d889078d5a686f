"""Losses of logits (batch, columns) against soft VQA scores. A dead column's logit is -inf."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

_DEAD_LOGIT = -1e4  # has the probability of -inf, without its NaNs


def softmax_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """Mean over rows of -log sum_a s_a softmax(logits)_a: the log of the expected score.

    With one reference this is cross-entropy. With ten it does not spend probability on every stray
    answer, as cross-entropy would. Rows in which no column scores add 0.
    """
    log_scores = scores.log().clamp(min=_DEAD_LOGIT)
    log_expected = (logits.clamp(min=_DEAD_LOGIT).log_softmax(-1) + log_scores).logsumexp(-1)
    return -(log_expected * scores.any(-1)).mean()


def binary_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """The paper's: binary cross-entropy, averaged over rows and columns."""
    return binary_cross_entropy_with_logits(logits.clamp(min=_DEAD_LOGIT), scores)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "softmax": softmax_loss,
    "binary": binary_loss,
}
