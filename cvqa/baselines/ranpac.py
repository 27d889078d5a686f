"""RanPAC (McDonnell et al., 2023): ridge regression on random features, with no replay.

The first task is learned as usual, and its LoRA is then frozen. Each task after it only adds to
the sums that the regression needs, so the solution is that of all rows together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from cvqa.baselines import batch as batches
from cvqa.baselines.batch import Batch
from cvqa.baselines.method import PASS_ROWS, Method
from cvqa.experts.proposed import Proposed

_PENALTIES = torch.logspace(-4, 4, 17, dtype=torch.float64)
_LOGITS_PER_SCORE = 10.0


@dataclass(eq=False)
class Ranpac(Method):
    width: int
    prior: float

    def __post_init__(self) -> None:
        inputs = self.backbone.width + self.params.head_sees_image * self.backbone.image_width
        self.parts["random"] = nn.Module()
        self.parts["random"].register_buffer("projection", torch.randn(inputs, self.width))

    @property
    def descends(self) -> bool:
        return self.step.number == 0

    @torch.no_grad()
    def finish(self) -> None:
        """It regresses what the backbone's proposals leave of each answer's score."""
        kept, size, device = self.kept, len(self.head.vocabulary), self.backbone.device
        gram = kept.get("gram", torch.zeros(self.width, self.width, device=device))
        moments = kept.get("moments", torch.zeros(self.width, 0, device=device))
        moments = pad(moments, (0, size - moments.shape[1]))
        totals = kept.get("totals", torch.zeros(2, device=device))
        for batch in batches.by_length(self.step.train, PASS_ROWS):
            hidden = self._hidden(batch)
            scores = batches.scores(batch, self.head.vocabulary)
            targets = scores[:, :size] - self._prior(batch)[:, :size]
            gram, moments = gram + hidden.T @ hidden, moments + hidden.T @ targets
            totals = totals + torch.stack([targets.square().sum(), targets.new_tensor(len(batch))])
        weight = ridge(gram.cpu(), moments.cpu(), *totals.tolist()).to(device)
        kept.update(gram=gram, moments=moments, totals=totals, weight=weight)

    def predict(self, batch: Batch) -> Tensor:
        if "weight" not in self.kept:  # The first task is still being learned.
            return super().predict(batch)
        prior, scores = self._prior(batch), self._hidden(batch) @ self.kept["weight"]
        return _LOGITS_PER_SCORE * (prior + pad(scores, (0, prior.shape[1] - scores.shape[1])))

    def trained_parameters(self) -> int:
        return sum(weight.numel() for weight in (*self.body().values(), self.kept["weight"]))

    def _hidden(self, batch: Batch) -> Tensor:
        parts = [self.encode(batch)]
        if self.params.head_sees_image:
            parts.append(batches.pooled_images(batch))
        inputs = torch.cat([normalize(part) for part in parts], dim=1)
        return (inputs @ self.parts["random"].get_buffer("projection")).relu()

    def _prior(self, batch: Batch) -> Tensor:
        """For each of the head's columns, the score that the untrained backbone expects."""
        vocabulary, proposals = self.head.vocabulary, batches.proposals(batch)
        nothing = torch.zeros(len(batch), len(vocabulary), device=self.backbone.device)
        if not (proposals[0] and (layer := self.backbone.answer_layer([]))):
            return nothing
        proposed = Proposed(proposals, vocabulary, layer, batches.unadapted(batch))
        shares = proposed.log_shares(proposed.first + proposed.rest).exp() * proposed.live
        return proposed.columns(nothing, self.prior * shares, self.prior * shares)


def ridge(gram: Tensor, moments: Tensor, target_squares: float, rows: float) -> Tensor:
    """The weights for H'H and H'Y, with the penalty that generalised cross-validation prefers.

    The paper holds out rows of the newest task instead. This needs none, and weighs every task.
    """
    values, vectors = torch.linalg.eigh(gram.double())
    values, rotated = values.clamp(min=0), vectors.T @ moments.double()
    penalties = _PENALTIES[:, None] * values.mean().clamp(min=1e-12)
    explained = ((values + 2 * penalties) / (values + penalties) ** 2) @ rotated.square().sum(1)
    freedom = (values / (values + penalties)).sum(1)
    errors = (target_squares - explained) / (rows - freedom) ** 2
    # With nearly a parameter for each row, both parts of that ratio are rounding errors.
    best = errors.masked_fill(freedom > 0.9 * rows, torch.inf).argmin()
    return (vectors @ (rotated / (values + penalties[best])[:, None])).float()
