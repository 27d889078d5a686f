"""What a head gets besides its vocabulary: the backbone's proposals, and the image itself."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, pad

from cvqa.backbones.base import Proposals
from cvqa.backbones.device import moved
from cvqa.backbones.encoder import AnswerLayer
from cvqa.backbones.untrained import Option
from cvqa.experts.options import option_logits
from cvqa.experts.vocabulary import UNUSED, Vocabulary


class Proposed:
    """A batch's proposals as tensors, each (rows, slots)."""

    def __init__(
        self, proposals: Proposals, vocabulary: Vocabulary, layer: AnswerLayer, features: Tensor
    ) -> None:
        device, size, most = features.device, len(vocabulary), max(map(len, proposals))
        # Questions differ in their number of options. A repeat fills a row, and its slot is dead.
        filled = [[*row, *[row[-1]] * (most - len(row))] for row in proposals]
        columns = moved([vocabulary.place([p.text for p in row]) for row in filled], device)
        first = moved([[p.first_token for p in row] for row in filled], device)
        self.rest = moved([[p.rest_log_prob for p in row] for row in filled], device)
        self.first = torch.einsum("bd,bkd->bk", features, layer.weight[first]) + layer.bias[first]
        """The backbone's logit for each one's first token."""
        self.live, self.is_new = columns != UNUSED, columns >= size
        self._places = columns.clamp(0, size - 1)
        self._has_clues = torch.ones_like(self.live)
        self._proposals, self._layer, self._features = proposals, layer, features

    def weigh_options(self, tokenize: Callable[[Sequence[str]], list[Tensor]]) -> None:
        """In the rows that have options, `first` becomes the logit of the whole option.

        Those rows keep only the constant among their clues, as the others favour short answers.
        """
        rows = [row for row, own in enumerate(self._proposals) if isinstance(own[0], Option)]
        if not rows:
            return
        places, lines = moved(rows, self.first.device), list(self.first)
        totals = linear(self._features[places], self._layer.weight, self._layer.bias).logsumexp(1)
        for row, total in zip(rows, totals, strict=True):
            texts = [option.text for option in self._proposals[row]]
            tokens = moved([len(ids) + 1 for ids in tokenize(texts)], total.device)
            log_probs = (self.first[row] - total + self.rest[row])[: len(texts)]
            lines[row] = torch.cat([option_logits(log_probs, tokens), lines[row][len(texts) :]])
        self.first, self._has_clues[places] = torch.stack(lines), False

    @property
    def clues(self) -> Tensor:
        """(rows, slots, 4): a constant, how likely its later tokens are, whether it is the
        backbone's own choice, and whether it is new to the vocabulary."""
        is_best = torch.zeros_like(self.rest)
        is_best[:, 0] = 1
        clues = [own * self._has_clues for own in (self.rest.clamp(min=-5), is_best, self.is_new)]
        return torch.stack([torch.ones_like(self.rest), *clues], dim=-1)

    def log_shares(self, logits: Tensor) -> Tensor:
        """A log-softmax over the live slots. What it gives for the others means nothing."""
        return logits - logits.masked_fill(~self.live, -torch.inf).logsumexp(1, keepdim=True)

    def of_known(self, known: Tensor) -> Tensor:
        """From the vocabulary's columns, the value of each slot's answer, if it is among them."""
        return known.gather(1, self._places)

    def columns(self, known: Tensor, if_known: Tensor, if_new: Tensor) -> Tensor:
        """All of a head's columns. A known answer that was proposed changes its own column."""
        changes = (if_known - self.of_known(known)) * (self.live & ~self.is_new)
        known = known.scatter_add(1, self._places, changes)
        return torch.cat([known, if_new.masked_fill(~self.is_new, -torch.inf)], dim=1)


class ProposalMixture(nn.Module):
    """Lets a head that knows only its vocabulary give the backbone's proposals too.

    Its probabilities are mixed with the backbone's over the proposals, in a learned proportion
    that starts at half and half.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bonus = nn.Parameter(torch.zeros(4))

    def forward(self, known: Tensor, proposed: Proposed) -> Tensor:
        logits = proposed.log_shares(proposed.first) + proposed.clues @ self.bonus
        logits = logits + known.logsumexp(1, keepdim=True)
        return proposed.columns(known, logits.logaddexp(proposed.of_known(known)), logits)


_IMAGE_WEIGHT = 0.7
_SMALLEST_VARIANCE = 1e-6


class ImageTerm(nn.Module):
    """A linear map of the feature f, the pooled image v and their elementwise product.

    Within a distant domain, f and v vary little around a large common part. So both are first
    standardised over the training rows, which lets small differences decide an answer.
    """

    rows: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, answers: int, width: int, image_width: int) -> None:
        super().__init__()
        self._widths = [width, image_width]
        self.weight = nn.Parameter(torch.zeros(answers, width + image_width + max(self._widths)))
        self.register_buffer("rows", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(width + image_width))
        self.register_buffer("variance", torch.ones(width + image_width))

    @torch.no_grad()
    def observe(self, features: Tensor, images: Tensor) -> None:
        """Add training rows to those that it standardises by."""
        new = torch.cat([features, images], dim=1)
        self.rows += len(new)
        share, shift = len(new) / self.rows, new.mean(0) - self.mean
        self.variance.lerp_(new.var(0, correction=0), share).add_(share * (1 - share) * shift**2)
        self.mean += share * shift

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        centred = torch.cat([features, images], dim=1) - self.mean
        # Where the training rows did not vary, nothing was learned, and nothing may count.
        varies = self.variance > _SMALLEST_VARIANCE
        standard = centred * varies * self.variance.clamp(min=_SMALLEST_VARIANCE).rsqrt()
        question, image = map(normalize, standard.split(self._widths, dim=1))
        left, right = (
            pad(part, (0, max(self._widths) - part.shape[1])) for part in (question, image)
        )
        inputs = [question, _IMAGE_WEIGHT * image, normalize(left * right)]
        return linear(torch.cat(inputs, dim=1), self.weight)
