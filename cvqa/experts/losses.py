"""Losses of logits (batch, columns) against soft VQA scores. A dead column's logit is -inf."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

_DEAD_LOGIT = -1e4  # has the probability of -inf, without its NaNs


def softmax_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """Mean over rows of -sum_a s_a log softmax(logits)_a. Rows with no known answer add 0."""
    return -(scores * logits.clamp(min=_DEAD_LOGIT).log_softmax(-1)).sum(-1).mean()


def binary_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """The paper's: binary cross-entropy, averaged over rows and columns."""
    return binary_cross_entropy_with_logits(logits.clamp(min=_DEAD_LOGIT), scores)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "softmax": softmax_loss,
    "binary": binary_loss,
}
