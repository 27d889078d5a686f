"""What experts and baselines train with alike: LoRA and the optimiser."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.experts.heads import Head
from cvqa.experts.loop import Regimen
from cvqa.experts.params import ExpertParams
from cvqa.storage.costs import peak_resident_bytes


def add_lora(backbone: Backbone, params: ExpertParams) -> Any:
    config = LoraConfig(
        r=params.rank, lora_alpha=params.alpha, target_modules=backbone.lora_targets()
    )
    adapted = get_peft_model(backbone.model, config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_A" in name and not params.writes:
            weight.data *= 0.1  # as in the paper's code
    return adapted


@contextmanager
def fresh_lora(backbone: Backbone, params: ExpertParams) -> Iterator[Any]:
    adapted = add_lora(backbone, params)
    try:
        yield adapted
    finally:
        adapted.unload()


def expert_regimen(body: Sequence[Tensor], head: Head | None, params: ExpertParams) -> Regimen:
    """AdamW with a linear decay to 0. `body` holds the weights that train, besides the head's."""
    groups: list[dict[str, Any]] = [{"params": body, "lr": params.learning_rate}]
    if head:
        groups += [
            {
                "params": [weight],
                "lr": params.head_learning_rate * head.paces.get(name, 1),
                "weight_decay": head.decays.get(name, params.weight_decay),
            }
            for name, weight in head.named_parameters()
        ]
    return Regimen(
        optimizer=torch.optim.AdamW(groups, eps=1e-6, weight_decay=params.weight_decay),
        decay=lambda step, steps: (steps - step) / steps,
        max_warm_up=50,
        max_gradient_norm=5.0,
        batch_size=params.batch_size,
        epochs=params.epochs,
        head_epochs=params.head_epochs if head else 0,
        stop_on=params.stop_on,
        patience=params.patience,
        untrained_competes=params.head == "pretrained",
    )


def peak_bytes(device: torch.device) -> int | None:
    """The most memory that this process has held: the GPU's on CUDA, and else the machine's."""
    on_cuda = device.type == "cuda"
    return torch.cuda.max_memory_allocated(device) if on_cuda else peak_resident_bytes()
