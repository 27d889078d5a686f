"""Options and cues as vectors: the mean of the backbone's own embeddings of their tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from cvqa.backbones.base import Backbone
from cvqa.core.errors import CvqaError


class Words:
    """A table look-up, so that prediction needs no text model besides the backbone."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        # BLIP has two. The last is its decoder's, in which its feature is read out.
        *_, table = (m for n, m in backbone.model.named_modules() if n.endswith("word_embeddings"))
        self._table = table.weight.detach().cpu()
        # All tokens share a large part, which would make any two texts look alike.
        self._centre = self._table.mean(0)
        if self._table.shape[1] != backbone.width:
            raise CvqaError(f"{backbone.source.name}'s words and features differ in width.")

    def embed(self, texts: Sequence[str]) -> Tensor:
        """(texts, width), each of length 1."""
        if not texts:
            return torch.zeros(0, len(self._centre))
        tokens = inner_tokens(self._backbone, texts)
        starts = torch.tensor([0, *map(len, tokens)]).cumsum(0)[:-1]
        return normalize(embedding_bag(torch.cat(tokens), self._table, starts) - self._centre)

    def lengths(self, texts: Sequence[str]) -> Tensor:
        """In tokens, with the end mark."""
        return torch.tensor([len(ids) + 1 for ids in inner_tokens(self._backbone, texts)])


def inner_tokens(backbone: Backbone, texts: Sequence[str]) -> list[Tensor]:
    """Each text's tokens without the marks at its ends, cut as questions are, and never none."""
    unknown = torch.tensor([backbone.tokenizer.unk_token_id])
    return [ids[1:-1] if len(ids) > 2 else unknown for ids in backbone.tokenize(texts)[0]]
