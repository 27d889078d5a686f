"""ViLT and FLAVA, whose layers attend over patches and words together."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from cvqa.backbones.base import State
from cvqa.backbones.encoder import Encoder, Prefix, Tap, padding_bias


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


class Vilt(Encoder):
    model_class = "ViltModel"

    def layers(self) -> tuple[list[Any], list[Any]]:
        return [], list(self.model.encoder.layer)

    def embed_image(self, pixels: Tensor) -> Tensor:
        # The stock embedding shuffles the patches, even in evaluation mode. Attention ignores
        # their order, so keeping it gives the same result, and gives it every time.
        embeddings, config = self.model.embeddings, self.model.config
        patches = embeddings.patch_embeddings(pixels)
        side = config.image_size // config.patch_size
        grid = embeddings.position_embeddings[:, 1:].transpose(1, 2).unflatten(2, (side, side))
        grid = nn.functional.interpolate(
            grid, patches.shape[2:], mode="bilinear", align_corners=True
        )
        first = embeddings.cls_token + embeddings.position_embeddings[:, :1]
        rest = (patches + grid).flatten(2).transpose(1, 2)
        return torch.cat([first.expand(len(pixels), -1, -1), rest], dim=1)

    def embed_question(self, image: Tensor, tokens: Tensor, mask: Tensor) -> State:
        embeddings = self.model.embeddings
        modality = embeddings.token_type_embeddings.weight
        text = embeddings.text_embeddings(input_ids=tokens)
        return {"patches": image + modality[1], "text": text + modality[0], "mask": mask}

    def run_joint_layer(self, index: int, state: State, tap: Tap | None) -> State:
        return run_fused_layer(self.joint_layers[index], state, tap)

    def read_out(self, state: State) -> Tensor:
        return self.model.pooler(self.model.layernorm(state["text"][:, :1]))


class Flava(Encoder):
    model_class = "FlavaModel"

    def layers(self) -> tuple[list[Any], list[Any]]:
        model = self.model
        joint = [*model.text_model.encoder.layer, *model.multimodal_model.encoder.layer]
        return list(model.image_model.encoder.layer), joint

    @property
    def width(self) -> int:
        return self.model.config.multimodal_config.hidden_size

    def embed_image(self, pixels: Tensor) -> Tensor:
        return self.model.image_model.embeddings(pixels, interpolate_pos_encoding=True)

    def run_image_layer(self, index: int, image: Tensor) -> Tensor:
        return run_layer(self.image_layers[index], image, None, None)

    def embed_question(self, image: Tensor, tokens: Tensor, mask: Tensor) -> State:
        text = self.model.text_model.embeddings(input_ids=tokens)
        return {"image": image, "text": text, "mask": mask}

    def run_joint_layer(self, index: int, state: State, tap: Tap | None) -> State:
        layer, text_layers = self.joint_layers[index], self.text_config.num_hidden_layers
        if index < text_layers:
            text = run_layer(layer, state["text"], padding_bias(state["mask"]), tap)
            return {**state, "text": text}
        return run_fused_layer(layer, self._fuse(state) if index == text_layers else state, tap)

    def _fuse(self, state: State) -> State:
        model = self.model
        patches = model.image_to_mm_projection(state["image"])
        if model.multimodal_model.use_cls_token:
            first = model.multimodal_model.cls_token.expand(len(patches), -1, -1)
            patches = torch.cat([first, patches], dim=1)
        text = model.text_to_mm_projection(state["text"])
        return {"patches": patches, "text": text, "mask": state["mask"]}

    def read_out(self, state: State) -> Tensor:
        return self.model.multimodal_model.layernorm(state["patches"][:, 0])
