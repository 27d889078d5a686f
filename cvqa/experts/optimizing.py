"""What experts and baselines train with alike: LoRA and the optimiser."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.experts.heads import Head
from cvqa.experts.params import ExpertParams
from cvqa.storage.costs import peak_resident_bytes

MAX_GRADIENT_NORM = 5.0
_MAX_WARM_UP = 50


def add_lora(backbone: Backbone, params: ExpertParams) -> Any:
    config = LoraConfig(
        r=params.rank, lora_alpha=params.alpha, target_modules=backbone.lora_targets()
    )
    adapted = get_peft_model(backbone.model, config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_A" in name:
            weight.data *= 0.1  # as in the paper's code
    return adapted


@contextmanager
def fresh_lora(backbone: Backbone, params: ExpertParams) -> Iterator[Any]:
    adapted = add_lora(backbone, params)
    try:
        yield adapted
    finally:
        adapted.unload()


def adamw(
    body: Sequence[Tensor], head: Head, params: ExpertParams, steps: int
) -> tuple[torch.optim.AdamW, torch.optim.lr_scheduler.LambdaLR]:
    """AdamW, with a linear warm-up and then a linear decay to 0."""
    groups: list[dict[str, Any]] = [{"params": body, "lr": params.learning_rate}]
    for name, weight in head.named_parameters():
        groups.append(
            {"params": [weight], "lr": params.head_learning_rate * head.paces.get(name, 1)}
        )
    optimizer = torch.optim.AdamW(groups, eps=1e-6, weight_decay=params.weight_decay)
    warm_up = min(_MAX_WARM_UP, steps // 10)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (warm_up + 1), (steps - step) / (steps - warm_up))
    )


def peak_bytes(device: torch.device) -> int | None:
    """The most memory that this process has held: the GPU's on CUDA, and else the machine's."""
    on_cuda = device.type == "cuda"
    return torch.cuda.max_memory_allocated(device) if on_cuda else peak_resident_bytes()
