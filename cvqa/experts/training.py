"""Training one expert: LoRA on the backbone's top, and a head, from one task alone."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.cache import chunks
from cvqa.errors import CvqaError
from cvqa.experts.early_stopping import BestEpoch
from cvqa.experts.heads import HEADS, Head
from cvqa.experts.losses import make_loss, validation
from cvqa.experts.optimizing import MAX_GRADIENT_NORM, adamw, fresh_lora
from cvqa.experts.params import ExpertParams
from cvqa.experts.saving import save_expert
from cvqa.experts.task import Task
from cvqa.experts.vocabulary import learn_vocabulary
from cvqa.hashing import derive_seed
from cvqa.progress import progress_bar


def train_expert(backbone: Backbone, task: Task, params: ExpertParams, folder: Path) -> None:
    """Train and save. The backbone is left as it was found."""
    vocabulary = learn_vocabulary([task.references[row] for row in task.rows("train")], params)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(params.seed, task.name))
        head = HEADS[params.head](vocabulary, backbone).to(backbone.device)
        with fresh_lora(backbone, params) as adapted:
            with head.constrained():
                history = _fit(backbone, head, task, params)
            save_expert(folder, adapted, head, backbone.source, task.name, params.head, history)


def _fit(backbone: Backbone, head: Head, task: Task, params: ExpertParams) -> dict[str, Any]:
    """Leave the best epoch's weights in place, and return what each epoch scored."""
    train, val = task.rows("train"), task.rows("val")
    lora = [weight for weight in backbone.model.parameters() if weight.requires_grad]
    weights = [*lora, *head.parameters()]
    steps = (params.head_epochs + params.epochs) * math.ceil(len(train) / params.batch_size)
    optimizer, schedule = adamw(lora, head, params, steps)

    counts = head.vocabulary.counts(task.references[row] for row in train)
    training_loss = make_loss(params.loss, counts, params.margin)

    def logits_and_scores(rows: Sequence[int], with_lora: bool) -> tuple[Tensor, Tensor]:
        features = backbone.top(task.states.batch(rows)) if with_lora else task.unadapted(rows)
        logits = head(features, task.proposed(rows))
        return logits, task.scores(head.vocabulary, rows).to(logits.device)

    def train_epoch(with_lora: bool) -> None:
        for rows in chunks([train[at] for at in torch.randperm(len(train))], params.batch_size):
            loss = training_loss(*logits_and_scores(rows, with_lora), schedule.last_epoch / steps)
            if not loss.isfinite():
                raise CvqaError(f"training {task.name} diverged: lower its learning rates.")
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
            optimizer.step()
            schedule.step()
            bar.update(with_lora)

    @torch.no_grad()
    def validate(with_lora: bool) -> dict[str, float]:
        batches = task.states.by_length(val, params.batch_size)
        return validation((logits_and_scores(rows, with_lora) for rows in batches), params.loss)

    best = BestEpoch(weights, params.stop_on)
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
