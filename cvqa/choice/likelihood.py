"""What the frozen backbone makes of questions and their options, in training and prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cvqa.backbones.base import Backbone, State, padding_bias
from cvqa.backbones.blip import Blip
from cvqa.backbones.blip_layers import cross_attend, self_attend
from cvqa.backbones.trunk import collate, encode_questions
from cvqa.choice.words import inner_tokens

_BATCH_CHARACTERS = 4000
_START, _PADDING = -1, -2


@dataclass(frozen=True)
class Reading:
    feature: NDArray[np.float16]
    likelihoods: list[float] | None
    """The log-probability of generating each option. None if the backbone cannot generate."""
    truncated: bool


@torch.no_grad()
def read_questions(
    backbone: Backbone,
    images: Sequence[Tensor],
    questions: Sequence[str],
    options: Sequence[Sequence[str]],
    most_rows: int = 32,
) -> list[Reading]:
    """`images` holds what `encode_images` made of each question's image."""
    readings: list[Reading] = []
    for rows in _batches(options, most_rows):
        encoded = encode_questions(backbone, images[rows], questions[rows])
        state = collate(encoded, backbone.device)
        found: Sequence[list[float] | None] = [None] * len(encoded)
        if isinstance(backbone, Blip):
            features, found = _generating(backbone, state, options[rows])
        else:
            features = backbone.top(state)
        texts = zip(questions[rows], options[rows], strict=True)
        cut = [any(backbone.tokenize([question, *own])[1]) for question, own in texts]
        readings += map(Reading, features.half().cpu().numpy(), found, cut)
    return readings


def _batches(options: Sequence[Sequence[str]], most_rows: int) -> Iterator[slice]:
    start, longest = 0, 0
    for row, own in enumerate(options):
        length = sum(map(len, own))
        size = (row - start + 1) * max(longest, length)
        if row > start and (row - start == most_rows or size > _BATCH_CHARACTERS):
            yield slice(start, row)
            start, longest = row, 0
        longest = max(longest, length)
    yield slice(start, len(options))


def _generating(
    blip: Blip, state: State, options: Sequence[Sequence[str]]
) -> tuple[Tensor, list[list[float]]]:
    """All of a question's options share one row of one decoder pass, behind one start token.

    They lie in sorted order, so that not even rounding depends on the order they came in.
    """
    ordered = [sorted(set(own)) for own in options]
    tokens = [inner_tokens(blip, own) for own in ordered]
    hidden = _decode(blip, state, tokens)
    with blip.autocast():
        features = blip.read_out({"answer": hidden.flatten(0, 1)[:, None]})
        logits = blip.output_layer(features).unflatten(0, hidden.shape[:2])
    end, likelihoods = blip.text_config.sep_token_id, []
    for row, own in enumerate(options):
        log_probs, at, found = logits[row].float().log_softmax(-1), 1, {}
        for text, ids in zip(ordered[row], tokens[row], strict=True):
            places = [0, *range(at, at := at + len(ids))]
            found[text] = float(log_probs[places, [*ids.tolist(), end]].sum())
        likelihoods.append([found[text] for text in own])
    return features.unflatten(0, hidden.shape[:2])[:, 0].float(), likelihoods


def _decode(blip: Blip, state: State, tokens: list[list[Tensor]]) -> Tensor:
    """A token sees the start token and its own option so far, and nothing of the others."""
    start = torch.tensor([[blip.text_config.bos_token_id, 0, _START]])

    def pack(own: list[Tensor]) -> Tensor:
        parts = (
            torch.stack([ids, torch.arange(1, len(ids) + 1), torch.full_like(ids, option)], dim=1)
            for option, ids in enumerate(own)
        )
        return torch.cat([start, *parts])

    packed = pad_sequence(list(map(pack, tokens)), batch_first=True, padding_value=_PADDING)
    ids, position, option = packed.to(blip.device).unbind(2)
    sees = (option[:, :, None] == option[:, None]) & (position[:, :, None] >= position[:, None])
    sees[:, :, 0] = True
    bias = torch.zeros(sees.shape, device=blip.device).masked_fill(~sees, -torch.inf)[:, None]
    state = blip.top_state(state, stop=blip.text_config.num_hidden_layers)
    decoder, padding = blip.model.text_decoder.bert, padding_bias(state["mask"])
    with blip.autocast():
        hidden = decoder.embeddings(ids.clamp(min=0), position_ids=position.clamp(min=0))
        for layer in decoder.encoder.layer:
            hidden, _ = self_attend(layer.attention, hidden, bias)
            hidden = cross_attend(layer.crossattention, hidden, state["text"], padding)
            hidden = layer.feed_forward_chunk(hidden)
    return hidden
