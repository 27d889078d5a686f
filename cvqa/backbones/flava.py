"""FLAVA: an image encoder, a text encoder, and a multimodal encoder over both."""

from typing import Any

import torch
from torch import Tensor

from cvqa.backbones.base import State
from cvqa.backbones.encoder import Encoder, Tap, padding_bias
from cvqa.backbones.encoder_layers import run_fused_layer, run_layer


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
