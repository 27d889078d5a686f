"""From images and questions to states at the cut: the one path of training and prediction."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cvqa.backbones.base import Backbone, State
from cvqa.errors import CvqaError

Row = dict[str, Tensor]
"""One question's state: no batch dimension, no padding, float16, on the CPU."""

ALONG_QUESTION = ("tokens", "text", "mask")


@torch.no_grad()
def encode_images(backbone: Backbone, images: Sequence[Image.Image]) -> list[Tensor]:
    pixels = torch.stack([backbone.pixels(image) for image in images]).to(backbone.device)
    return list(_compact(backbone.image_trunk(pixels)))


@torch.no_grad()
def encode_questions(
    backbone: Backbone, images: Sequence[Tensor], questions: Sequence[str]
) -> list[Row]:
    """Run the rest of the trunk, given what `encode_images` made of each question's image."""
    tokens, _ = backbone.tokenize(questions)
    inputs = [
        {"image": image, "tokens": ids, "mask": torch.ones(len(ids), dtype=torch.bool)}
        for image, ids in zip(images, tokens, strict=True)
    ]
    state = backbone.question_trunk(collate(inputs, backbone.device))
    state = {key: _compact(value) for key, value in state.items()}
    return [
        {
            key: value[row, : len(ids)] if key in ALONG_QUESTION else value[row]
            for key, value in state.items()
        }
        for row, ids in enumerate(tokens)
    ]


def collate(rows: Sequence[Row], device: torch.device) -> State:
    state = {key: pad_sequence([row[key] for row in rows], batch_first=True) for key in rows[0]}
    return {
        key: value.to(device).float() if value.is_floating_point() else value.to(device)
        for key, value in state.items()
    }


def _compact(value: Tensor) -> Tensor:
    if not value.is_floating_point():
        return value.cpu()
    half = value.half().cpu()
    if not half.isfinite().all():
        raise CvqaError("the backbone's states overflow float16; are its weights damaged?")
    return half
