"""Heads: from the backbone's feature to a logit for each of an expert's columns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize
from torch.nn.utils import parametrizations, parametrize

from cvqa.backbones.base import Backbone, Proposal
from cvqa.core.errors import CvqaError
from cvqa.experts.losses import COSINE_SCALE
from cvqa.experts.opinion import Listed
from cvqa.experts.vocabulary import UNUSED, Vocabulary

Proposals = Sequence[Sequence[Proposal]]


class Head(nn.Module):
    """Called with features (batch, width) and each question's proposals."""

    paces: ClassVar[dict[str, float]] = {}
    """Weights that learn this many times faster than the rest."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @contextmanager
    def constrained(self) -> Iterator[None]:
        """Train inside this. What is saved afterwards is plain weights."""
        yield


class ScratchHead(Head):
    """The paper's head."""

    def __init__(self, vocabulary: Vocabulary, backbone: Backbone) -> None:
        super().__init__(vocabulary)
        width = backbone.width
        hidden, output = nn.Linear(width, 2 * width), nn.Linear(2 * width, len(vocabulary))
        for layer, gain in ((hidden, 1.0), (output, 0.1)):
            nn.init.xavier_uniform_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
        self.layers = nn.Sequential(hidden, nn.LayerNorm(2 * width), nn.GELU(), output)

    def forward(self, features: Tensor, proposals: Proposals) -> Tensor:
        return self.layers(features)


class PretrainedHead(Head):
    """Scores an answer by BLIP's logit for its first token, and learns corrections to that.

    The first token cannot tell `tennis` from `tennis racket`. So longer answers start with a
    handicap, unless BLIP proposed them, and proposals start with a bonus. Before training, the
    best column is therefore exactly what BLIP generates.
    """

    # Adam moves every weight by about the learning rate. A row of weights thus moves its logit
    # hundreds of times further than a lone weight can, and lone weights must hurry to keep up.
    paces: ClassVar = {"bias": 20, "log_scale": 20, "handicap": 200, "bonus": 200}

    first_tokens: Tensor
    longer: Tensor

    def __init__(self, vocabulary: Vocabulary, backbone: Backbone) -> None:
        super().__init__(vocabulary)
        if not (layer := backbone.answer_layer(vocabulary.answers)):
            raise CvqaError(
                f"{backbone.source.name} has no answer layer to start from: "
                "set expert.head to scratch, or use the preset paper-vilt or paper-flava."
            )
        self._frozen, tokens = (layer.weight, layer.bias), layer.tokens
        self.register_buffer("first_tokens", torch.tensor([ids[0] for ids in tokens]))
        self.register_buffer("longer", torch.tensor([len(ids) > 1 for ids in tokens]).float())
        self.weight = nn.Parameter(torch.zeros(len(vocabulary), backbone.width))
        self.bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.handicap = nn.Parameter(torch.tensor(2.0))
        # A proposal's bonus is a constant, plus weights for how likely its later tokens are, for
        # being BLIP's own choice, and for being new to the vocabulary.
        self.bonus = nn.Parameter(torch.tensor([0.5, 0.0, 0.0, 0.0]))

    def forward(self, features: Tensor, proposals: Proposals) -> Tensor:
        weight, bias = self._frozen
        scale = self.log_scale.exp()
        known = scale * linear(features, weight[self.first_tokens], bias[self.first_tokens])
        known = known - self.handicap * self.longer
        corrections = linear(features, self.weight, self.bias)
        if not proposals[0]:
            return known + corrections
        device, size, most = features.device, len(self.vocabulary), max(map(len, proposals))
        # Questions differ in their number of options. A repeat fills a row, and its slot is dead.
        proposals = [[*row, *[row[-1]] * (most - len(row))] for row in proposals]
        columns = torch.tensor([self.vocabulary.place([p.text for p in row]) for row in proposals])
        columns = columns.to(device)
        first = torch.tensor([[p.first_token for p in row] for row in proposals], device=device)
        rest = torch.tensor([[p.rest_log_prob for p in row] for row in proposals], device=device)
        is_new, is_best = columns >= size, torch.zeros_like(rest)
        is_best[:, 0] = 1
        clues = torch.stack([torch.ones_like(rest), rest.clamp(min=-5), is_best, is_new], dim=-1)
        proposed = scale * (torch.einsum("bd,bkd->bk", features, weight[first]) + bias[first])
        proposed = proposed + clues @ self.bonus

        # A known answer that was proposed takes the proposal's logit, whatever its spelling.
        is_known, places = (columns != UNUSED) & ~is_new, columns.clamp(0, size - 1)
        known = known.scatter_add(1, places, (proposed - known.gather(1, places)) * is_known)
        return torch.cat([known + corrections, proposed.masked_fill(~is_new, -torch.inf)], dim=1)


class CosineHead(Head):
    """Scaled cosines between the feature and a direction for each answer, as in LDAM and GCL."""

    def __init__(self, vocabulary: Vocabulary, backbone: Backbone) -> None:
        super().__init__(vocabulary)
        self.weight = nn.Parameter(_answer_directions(vocabulary, backbone))

    def forward(self, features: Tensor, proposals: Proposals) -> Tensor:
        return COSINE_SCALE * linear(normalize(features), normalize(self.weight))


class BalancedHead(Head):
    """CLT-VQA's balanced classifier prototypes: a simplex frame under a learned orthogonal map U.

    With K answers and width d, the prototypes are exactly equiangular for K <= d. For K > d no
    such frame exists, and U has orthonormal columns instead of rows.
    """

    paces: ClassVar = {"log_scale": 20}

    def __init__(self, vocabulary: Vocabulary, backbone: Backbone) -> None:
        super().__init__(vocabulary)
        left, _, right = torch.linalg.svd(_answer_directions(vocabulary, backbone), False)
        self.map = nn.Linear(backbone.width, len(vocabulary), bias=False)
        self.map.weight.data = (left @ right).contiguous()  # the nearest orthogonal matrix
        self.log_scale = nn.Parameter(torch.zeros(()))

    @property
    def prototypes(self) -> Tensor:
        """(K, d). Multiplying U by the frame I - 1/K only takes its mean away."""
        weight = self.map.weight
        return weight - weight.mean(0)

    def forward(self, features: Tensor, proposals: Proposals) -> Tensor:
        return self.log_scale.exp() * linear(features, self.prototypes)

    @contextmanager
    def constrained(self) -> Iterator[None]:
        # Cayley's map is the quickest to differentiate, and weight decay breaks Householder's.
        parametrizations.orthogonal(self.map, orthogonal_map="cayley")
        try:
            yield
        finally:
            parametrize.remove_parametrizations(self.map, "weight")
            self.map.weight = nn.Parameter(self.map.weight.detach().contiguous())


def among_options(
    logits: Tensor,
    vocabulary: Vocabulary,
    proposals: Proposals,
    options: Sequence[Sequence[str] | None],
) -> Tensor:
    """A head's logits, with only their options' columns left alive in the rows that have options.

    A proposed option also gains the likelihood of its later tokens. So before training, the
    pretrained head gives the options the backbone's own probabilities.
    """
    if not any(options):
        return logits
    shifts = torch.zeros(logits.shape)
    for line, proposed, own in zip(shifts, proposals, options, strict=True):
        if own:
            rest = {proposal.text: proposal.rest_log_prob for proposal in proposed}
            offered = vocabulary.offered(own, list(rest))
            line.fill_(-torch.inf)
            line[list(offered)] = torch.tensor([rest.get(text, 0.0) for text in offered.values()])
    return logits + shifts.to(logits.device)


def list_options(
    logits: Tensor, vocabulary: Vocabulary, proposed: Sequence[Proposal], options: Sequence[str]
) -> Listed:
    """From one row's logits: the options that the head knows, or all alike if it knows none."""
    if not (offered := vocabulary.offered(options, [proposal.text for proposal in proposed])):
        return [(text, -math.log(len(options))) for text in sorted(options)]
    [line] = among_options(logits[None], vocabulary, [proposed], [options]).log_softmax(1)
    return sorted(zip(offered.values(), line[list(offered)].tolist(), strict=True))


def _answer_directions(vocabulary: Vocabulary, backbone: Backbone) -> Tensor:
    """BLIP's own for each answer's first token, else random. Noise parts answers that share one."""
    noise = normalize(torch.randn(len(vocabulary), backbone.width))
    if not (layer := backbone.answer_layer(vocabulary.answers)):
        return noise
    first = [ids[0] for ids in layer.tokens]
    return normalize(layer.weight[first].cpu()) + 0.1 * noise


HEADS = {
    "pretrained": PretrainedHead,
    "scratch": ScratchHead,
    "cosine": CosineHead,
    "balanced": BalancedHead,
}
