"""BLIP's likelihood of given answers, all from one pass of its decoder."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cvqa.backbones.base import State
from cvqa.backbones.blip_layers import cross_attend, self_attend
from cvqa.backbones.encoder import padding_bias

if TYPE_CHECKING:
    from cvqa.backbones.blip import Blip

_START, _PADDING = -1, -2


def score_answers(
    blip: "Blip", state: State, answers: Sequence[Sequence[str]]
) -> tuple[Tensor, list[list[float]]]:
    """All of a question's answers share one row of one decoder pass, behind one start token.

    They lie in sorted order, so that not even rounding depends on the order they came in.
    """
    ordered = [sorted(set(own)) for own in answers]
    tokens = [blip.inner_tokens(own) for own in ordered]
    hidden = _decode(blip, state, tokens)
    with blip.autocast():
        features = blip.read_out({"answer": hidden.flatten(0, 1)[:, None]})
        logits = blip.output_layer(features).unflatten(0, hidden.shape[:2])
    end, likelihoods = blip.text_config.sep_token_id, []
    for row, own in enumerate(answers):
        log_probs, at, found = logits[row].float().log_softmax(-1), 1, {}
        for text, ids in zip(ordered[row], tokens[row], strict=True):
            places = [0, *range(at, at := at + len(ids))]
            found[text] = float(log_probs[places, [*ids.tolist(), end]].sum())
        likelihoods.append([found[text] for text in own])
    return features.unflatten(0, hidden.shape[:2])[:, 0].float(), likelihoods


def _decode(blip: "Blip", state: State, tokens: list[list[Tensor]]) -> Tensor:
    """A token sees the start token and its own answer so far, and nothing of the others."""
    start = torch.tensor([[blip.text_config.bos_token_id, 0, _START]])

    def pack(own: list[Tensor]) -> Tensor:
        parts = (
            torch.stack([ids, torch.arange(1, len(ids) + 1), torch.full_like(ids, answer)], dim=1)
            for answer, ids in enumerate(own)
        )
        return torch.cat([start, *parts])

    packed = pad_sequence(list(map(pack, tokens)), batch_first=True, padding_value=_PADDING)
    ids, position, answer = packed.to(blip.device).unbind(2)
    sees = (answer[:, :, None] == answer[:, None]) & (position[:, :, None] >= position[:, None])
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
