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
    vocabulary = build_vocabulary(references, params.min_answer_score, params.max_answers, allowed)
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
    steps = (params.head_epochs + params.epochs) * math.ceil(len(train) / params.batch_size)
    optimizer, schedule = _optimizer(lora, head, params, steps)

    def loss_and_score(rows: Sequence[int], with_lora: bool) -> tuple[Tensor, Tensor]:
        features = backbone.top(task.states.batch(rows)) if with_lora else task.unadapted(rows)
        logits = head(features, task.proposed(rows))
        scores = task.scores(head.vocabulary, rows).to(logits.device)
        top = scores.gather(1, logits.argmax(-1, keepdim=True))
        return LOSSES[params.loss](logits, scores), top.mean()

    def train_epoch(with_lora: bool) -> None:
        for rows in chunks([train[at] for at in torch.randperm(len(train))], params.batch_size):
            loss, _ = loss_and_score(rows, with_lora)
            if not loss.isfinite():
                raise CvqaError(f"training {task.name} diverged: lower its learning rates.")
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
            optimizer.step()
            schedule.step()
            bar.update(with_lora)

    @torch.no_grad()
    def validate(with_lora: bool) -> dict[str, float]:
        batches = task.states.by_length(val, params.batch_size)
        totals = [torch.stack(loss_and_score(rows, with_lora)) * len(rows) for rows in batches]
        loss, score = (torch.stack(totals).sum(0) / len(val)).tolist()
        return {"loss": loss, "score": score}

    best = _BestEpoch(weights, params.stop_on)
    if val and params.head == "pretrained":  # It answers well untrained, so epoch 0 competes too.
        best.offer(0, validate(with_lora=False))
    slow_steps = params.epochs * math.ceil(len(train) / params.batch_size)
    with progress_bar(f"{task.name}: training", slow_steps, "step") as bar:
        for _ in range(params.head_epochs):
            train_epoch(with_lora=False)
        if not params.epochs:
            best.offer(1, validate(with_lora=False) if val else {})
        for epoch in range(1, params.epochs + 1):
            train_epoch(with_lora=True)
            best.offer(epoch, validate(with_lora=True) if val else {})
            if epoch - best.epoch >= params.patience:
                break
    best.restore()
    return {"best_epoch": best.epoch, "validation": best.history}


def _optimizer(
    lora: Sequence[Tensor], head: Head, params: ExpertParams, steps: int
) -> tuple[torch.optim.AdamW, torch.optim.lr_scheduler.LambdaLR]:
    """AdamW, with a linear warm-up and then a linear decay to 0."""
    groups: list[dict[str, Any]] = [{"params": lora, "lr": params.learning_rate}]
    for name, weight in head.named_parameters():
        groups.append(
            {"params": [weight], "lr": params.head_learning_rate * head.paces.get(name, 1)}
        )
    optimizer = torch.optim.AdamW(groups, eps=1e-6, weight_decay=params.weight_decay)
    warm_up = min(_MAX_WARM_UP, steps // 10)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (warm_up + 1), (steps - step) / (steps - warm_up))
    )


class _BestEpoch:
    def __init__(self, weights: Sequence[Tensor], watched: str) -> None:
        self._weights, self._watched = weights, watched
        self.epoch, self._merit, self._kept = 0, -math.inf, copy.deepcopy(weights)
        self.history: list[dict[str, float]] = []

    def offer(self, epoch: int, measured: dict[str, float]) -> None:
        """With nothing measured, as in a task without validation rows, the later epoch wins."""
        self.history.append({"epoch": epoch, **measured})
        sign = 1 if self._watched == "score" else -1
        merit = sign * measured[self._watched] if measured else epoch
        if merit > self._merit + _MIN_GAIN:
            self.epoch, self._merit, self._kept = epoch, merit, copy.deepcopy(self._weights)

    def restore(self) -> None:
        for weight, kept in zip(self._weights, self._kept, strict=True):
            weight.data.copy_(kept)
