"""BLIP's answer decoder, run a token at a time from several first tokens at once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cvqa.backbones.base import Proposal, State
from cvqa.backbones.blip_layers import Past, by_head, cross_attend, self_attend
from cvqa.backbones.encoder import padding_bias

FEW_QUESTIONS = 4
"""With so few, a step's time goes into reading the weights, and more rows are nearly free."""
_MAX_ANSWER_TOKENS = 20  # as in the stock `generate`
# WordPiece cuts at every mark and forgets the spaces, so decoding puts one where nobody would.
_STRAY_SPACES = re.compile(
    r"""
      (?<=\d)[ ]?[.:][ ](?=\d)           # 2.5, 10:30
    | (?<=\d)[ ]?,[ ](?=\d{3}\b)         # 1,000, but not the list 1, 2
    | (?<=\w)[ ]?['\u2019/_-][ ](?=\w)   # baker's, 1/2, t-shirt
    | [ ][%+:;!?,.)\]\u00b0](?![ ]?\d)   # 50%, a+; 2 + 2 keeps its spaces
    | (?<=\b[a-z])\.[ ](?=[a-z]\b)      # u.s.a.
    | (?<=s)[ ]'$                        # bakers'
    | [$\#(\[][ ]                        # $5, #1
    | ^[-+.][ ](?=[\d$.])                # -5, .5
    """,
    re.VERBOSE,
)


class Decoding:
    """The answers to one batch of encoded questions: `start`, `branch`, then `finish`."""

    def __init__(
        self, decoder: Any, tokenizer: Any, autocast: Callable[[], torch.autocast], state: State
    ) -> None:
        self._decoder, self._tokenizer, self._autocast = decoder, tokenizer, autocast
        self._layers, self._end = decoder.bert.encoder.layer, decoder.config.sep_token_id
        self._text, self._bias = state["text"], padding_bias(state["mask"])
        # Keys and values that are projected once spare every step the reading of two matrices.
        # For many questions they would only take memory.
        self._projected: list[Past] = []
        if len(self._text) <= FEW_QUESTIONS:
            with autocast():
                self._projected = [
                    _keys_and_values(layer.crossattention.self, self._text)
                    for layer in self._layers
                ]

    def start(self) -> Tensor:
        """The start token's feature, (batch, width). Alone, it needs no self-attention query."""
        self._past: list[Past] = []
        with self._autocast():
            hidden = embed_start(self._decoder, len(self._text))
            attend = self._attention_to(slice(None))
            for index, layer in enumerate(self._layers):
                key, value = _keys_and_values(layer.attention.self, hidden)
                self._past.append((key, value))
                hidden = layer.attention.output(value.transpose(1, 2).flatten(2), hidden)
                hidden = layer.feed_forward_chunk(attend(index, hidden))
            self._features = self._decoder.cls.predictions.transform(hidden[:, 0])
        return self._features.float()

    def branch(self, count: int, restarts: Sequence[int] = ()) -> Tensor:
        """Take the step after each of the `count` likeliest first tokens.

        The questions in `restarts` go through `start` again as the last rows of that pass, where
        hooks can adapt them. Their features are returned.
        """
        self._count = count
        self._tokens = self._log_probs(self._features).topk(count).indices.flatten()
        self._answers = [[token] for token in self._tokens.tolist()]
        self._rest = torch.zeros(len(self._tokens), device=self._text.device)
        self._active = torch.arange(len(self._tokens), device=self._text.device)
        self._parents = self._active // count
        return self._advance(1, restarts)

    def finish(self) -> list[list[Proposal]]:
        """Continue every branch greedily. Each question's first is what stock `generate` says."""
        for position in range(2, _MAX_ANSWER_TOKENS):
            if (self._tokens == self._end).all():
                break
            self._advance(position, ())
        found = [
            Proposal(answer_text(self._tokenizer, ids), ids[0], log_prob)
            for ids, log_prob in zip(self._answers, self._rest.tolist(), strict=True)
        ]
        return [found[first : first + self._count] for first in range(0, len(found), self._count)]

    def _advance(self, position: int, restarts: Sequence[int]) -> Tensor:
        going = self._tokens != self._end
        active, again = self._active[going], self._active.new_tensor(restarts)
        parents = torch.cat([self._parents[going], torch.zeros_like(again)])
        if not len(parents):
            return self._features[:0].float()
        # A restarted row has no past, so the one that it is lent is hidden from it.
        visible = torch.ones(len(parents), position + 1, dtype=torch.bool, device=active.device)
        visible[len(active) :, :position] = False
        bias = padding_bias(visible)
        with self._autocast():
            continued = _embed(self._decoder, self._tokens[going], position)
            hidden = torch.cat([continued, embed_start(self._decoder, len(again))])
            attend = self._attention_to(torch.cat([active // self._count, again]))
            for index, layer in enumerate(self._layers):
                past = self._past[index][0][parents], self._past[index][1][parents]
                hidden, self._past[index] = self_attend(layer.attention, hidden, bias, past)
                hidden = layer.feed_forward_chunk(attend(index, hidden))
            features = self._decoder.cls.predictions.transform(hidden[:, 0])
        best, self._tokens = self._log_probs(features[: len(active)]).max(-1)
        self._rest[active] += best
        for row, token in zip(active.tolist(), self._tokens.tolist(), strict=True):
            self._answers[row].append(token)
        self._active, self._parents = active, torch.arange(len(active), device=active.device)
        return features[len(active) :].float()

    def _attention_to(self, owner: Tensor | slice) -> Callable[[int, Tensor], Tensor]:
        """Each layer's cross-attention, for rows that answer the questions that `owner` names."""
        text, bias = self._text[owner], self._bias[owner]

        def attend(index: int, hidden: Tensor) -> Tensor:
            block = self._layers[index].crossattention
            if not self._projected:
                return cross_attend(block, hidden, text, bias)
            key, value = self._projected[index]
            query = by_head(block.self, block.self.query(hidden))
            context = scaled_dot_product_attention(query, key[owner], value[owner], bias)
            return block.output(context.transpose(1, 2).flatten(2), hidden)

        return attend

    def _log_probs(self, features: Tensor) -> Tensor:
        with self._autocast():
            return self._decoder.cls.predictions.decoder(features).float().log_softmax(-1)


def answer_text(tokenizer: Any, ids: Sequence[int]) -> str:
    """Tokens as a person would write them: `2.5` and `baker's`, not `2. 5` and `baker ' s`."""
    decoded = tokenizer.decode(ids, skip_special_tokens=True)
    return _STRAY_SPACES.sub(lambda stray: stray[0].strip(), decoded)


def embed_start(decoder: Any, batch: int) -> Tensor:
    tokens = torch.full((batch,), decoder.config.bos_token_id, device=decoder.device)
    return _embed(decoder, tokens, 0)


def _embed(decoder: Any, tokens: Tensor, position: int) -> Tensor:
    """One token a row, (batch, 1, width)."""
    return decoder.bert.embeddings(tokens[:, None], position_ids=tokens.new_full((1, 1), position))


def _keys_and_values(attention: Any, tokens: Tensor) -> Past:
    return by_head(attention, attention.key(tokens)), by_head(attention, attention.value(tokens))
