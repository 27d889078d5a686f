"""Training one expert: LoRA on the backbone's top, and a head, from one task alone."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.cache import chunks
from cvqa.errors import CvqaError
from cvqa.experts.heads import HEADS, Head
from cvqa.experts.losses import LOSSES
from cvqa.experts.params import ExpertParams
from cvqa.experts.saving import save_expert
from cvqa.experts.task import Task
from cvqa.experts.vocabulary import build_vocabulary, read_answer_list
from cvqa.hashing import derive_seed
from cvqa.progress import progress_bar

_MAX_WARM_UP = 50
_MAX_GRADIENT_NORM = 5.0
_MIN_GAIN = 1e-3


def train_expert(backbone: Backbone, task: Task, params: ExpertParams, folder: Path) -> None:
    """Train and save. The backbone is left as it was found."""
    allowed = read_answer_list(Path(params.answer_list)) if params.answer_list else None
    references = [task.references[row] for row in task.rows("train")]
    vocabulary = build_vocabulary(references, params.min_answer_count, params.max_answers, allowed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(params.seed, task.name))
        head = HEADS[params.head](vocabulary, backbone).to(backbone.device)
        with _fresh_lora(backbone, params) as adapted:
            history = _fit(backbone, head, task, params)
            save_expert(folder, adapted, head, backbone.source, task.name, params.head, history)


@contextmanager
def _fresh_lora(backbone: Backbone, params: ExpertParams) -> Iterator[Any]:
    config = LoraConfig(
        r=params.rank, lora_alpha=params.alpha, target_modules=backbone.lora_targets()
    )
    adapted = get_peft_model(backbone.model, config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_A" in name:
            weight.data *= 0.1  # as in the paper's code
    try:
        yield adapted
    finally:
        adapted.unload()


def _fit(backbone: Backbone, head: Head, task: Task, params: ExpertParams) -> dict[str, Any]:
    """Leave the best epoch's weights in place, and return what each epoch scored."""
    train, val = task.rows("train"), task.rows("val")
    lora = [weight for weight in backbone.model.parameters() if weight.requires_grad]
    weights = [*lora, *head.parameters()]
    optimizer = torch.optim.AdamW(
        [
            {"params": lora, "lr": params.learning_rate},
            *(
                {"params": [weight], "lr": params.head_learning_rate * head.paces.get(name, 1)}
                for name, weight in head.named_parameters()
            ),
        ],
        eps=1e-6,
        weight_decay=params.weight_decay,
    )
    steps = params.epochs * math.ceil(len(train) / params.batch_size)
    warm_up = min(_MAX_WARM_UP, steps // 10)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (warm_up + 1), (steps - step) / (steps - warm_up))
    )

    def loss_and_score(rows: Sequence[int]) -> tuple[Tensor, Tensor]:
        logits = head(backbone.top(task.states.batch(rows)), task.proposed(rows))
        scores = task.scores(head.vocabulary, rows).to(logits.device)
        top = scores.gather(1, logits.argmax(-1, keepdim=True))
        return LOSSES[params.loss](logits, scores), top.mean()

    @torch.no_grad()
    def validate() -> dict[str, float]:
        batches = task.states.by_length(val, params.batch_size)
        totals = sum(torch.stack(loss_and_score(rows)) * len(rows) for rows in batches)
        loss, score = (torch.as_tensor(totals) / len(val)).tolist()
        return {"loss": loss, "score": score}

    epochs: list[dict[str, float]] = []
    best_epoch, best_merit, best_weights = 0, -math.inf, copy.deepcopy(weights)
    # A pretrained head answers well before any training, so epoch 0 competes too.
    first_epoch = 0 if params.head == "pretrained" else 1
    with progress_bar(f"{task.name}: training", steps, "step") as bar:
        for epoch in range(first_epoch, params.epochs + 1):
            shuffled = [train[index] for index in torch.randperm(len(train))] if epoch else []
            for rows in chunks(shuffled, params.batch_size):
                loss, _ = loss_and_score(rows)
                if not loss.isfinite():
                    raise CvqaError(f"training {task.name} diverged: lower expert.learning_rate.")
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
                optimizer.step()
                schedule.step()
                bar.update()
            measured = validate() if val else {}
            epochs.append({"epoch": epoch, **measured})
            if not val:  # With nothing to validate on, the last epoch is kept.
                merit = float(epoch)
            else:
                merit = measured["score"] if params.stop_on == "score" else -measured["loss"]
            if merit > best_merit + _MIN_GAIN:
                best_epoch, best_merit, best_weights = epoch, merit, copy.deepcopy(weights)
            elif epoch - best_epoch >= params.patience:
                break
    for weight, best in zip(weights, best_weights, strict=True):
        weight.data.copy_(best)
    return {"best_epoch": best_epoch, "validation": epochs}
