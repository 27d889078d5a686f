"""The self-attention layers of ViLT and FLAVA, which are built alike."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from cvqa.backbones.base import Prefix, State, Tap, padding_bias


def run_layer(layer: Any, hidden: Tensor, bias: Tensor, tap: Tap | None) -> Tensor:
    if tap and (prefix := tap(normed := layer.layernorm_before(hidden), bias)):
        context = _attend(layer.attention.attention, normed, bias, prefix)
        hidden = hidden + layer.attention.output(context, normed)
        return layer.output(layer.intermediate(layer.layernorm_after(hidden)), hidden)
    return layer(hidden, bias)[0]


def run_fused_layer(layer: Any, state: State, tap: Tap | None) -> State:
    """One layer over `patches` and `text` together."""
    count = state["patches"].shape[1]
    joined = torch.cat([state["patches"], state["text"]], dim=1)
    joined = run_layer(layer, joined, padding_bias(state["mask"], count), tap)
    return {"patches": joined[:, :count], "text": joined[:, count:], "mask": state["mask"]}


def _attend(attention: Any, hidden: Tensor, bias: Tensor, prefix: Prefix) -> Tensor:
    keys = torch.cat([prefix[0], attention.key(hidden)], dim=1)
    values = torch.cat([prefix[1], attention.value(hidden)], dim=1)
    by_head = (
        part.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        for part in (attention.query(hidden), keys, values)
    )
    query, keys, values = by_head
    context = scaled_dot_product_attention(query, keys, values, pad(bias, (prefix[0].shape[1], 0)))
    return context.transpose(1, 2).flatten(2)
