"""ViLT: one encoder over patches and words, so only the patch embedding is shared by questions."""

from typing import Any

import torch
from torch import Tensor, nn

from cvqa.backbones.base import State
from cvqa.backbones.encoder import Encoder, Tap
from cvqa.backbones.encoder_layers import run_fused_layer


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
