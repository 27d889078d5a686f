"""The self-attention layers of ViLT and FLAVA, which are built alike."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from cvqa.backbones.base import State
from cvqa.backbones.encoder import Prefix, Tap, padding_bias


def run_layer(layer: Any, hidden: Tensor, bias: Tensor | None, tap: Tap | None) -> Tensor:
    """The stock layer, with fused attention."""
    normed = layer.layernorm_before(hidden)
    context = _attend(layer.attention.attention, normed, bias, tap(normed, bias) if tap else None)
    hidden = hidden + layer.attention.output(context, normed)
    return layer.output(layer.intermediate(layer.layernorm_after(hidden)), hidden)


def run_fused_layer(layer: Any, state: State, tap: Tap | None) -> State:
    """One layer over `patches` and `text` together."""
    count = state["patches"].shape[1]
    joined = torch.cat([state["patches"], state["text"]], dim=1)
    joined = run_layer(layer, joined, padding_bias(state["mask"], count), tap)
    return {"patches": joined[:, :count], "text": joined[:, count:], "mask": state["mask"]}


def _attend(attention: Any, hidden: Tensor, bias: Tensor | None, prefix: Prefix | None) -> Tensor:
    keys, values = attention.key(hidden), attention.value(hidden)
    if prefix:
        keys, values = torch.cat([prefix[0], keys], dim=1), torch.cat([prefix[1], values], dim=1)
        bias = None if bias is None else pad(bias, (prefix[0].shape[1], 0))
    query, keys, values = (
        part.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        for part in (attention.query(hidden), keys, values)
    )
    return scaled_dot_product_attention(query, keys, values, bias).transpose(1, 2).flatten(2)
