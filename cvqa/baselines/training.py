"""The one training loop of all baselines. Its schedule and early stopping are the experts'."""

import math

import torch

from cvqa.backbones.cache import chunks
from cvqa.baselines import batch as batches
from cvqa.baselines.method import PASS_ROWS, Method, Step
from cvqa.errors import CvqaError
from cvqa.experts.early_stopping import BestEpoch
from cvqa.experts.heads import HEADS
from cvqa.experts.losses import validation
from cvqa.experts.optimizing import MAX_GRADIENT_NORM, adamw
from cvqa.progress import progress_bar


def learn(method: Method, step: Step, label: str) -> None:
    _grow_head(method, step)
    method.enter(step)
    with method.training():
        _fit(method, step, label)
    method.finish()


def _grow_head(method: Method, step: Step) -> None:
    """Give new answers columns at the end. A head made for all tasks would look ahead."""
    old = method.head if step.number else None
    vocabulary = old.vocabulary.extended(step.answers) if old else step.answers
    method.head = HEADS[method.params.head](vocabulary, method.backbone).to(method.backbone.device)
    for name, weight in old.named_parameters() if old else ():
        grown = method.head.get_parameter(name).data
        (grown[: len(weight)] if weight.ndim else grown).copy_(weight.detach())


def _fit(method: Method, step: Step, label: str) -> None:
    params, weights = method.params, list(method.weights().values())
    per_epoch = math.ceil(len(step.train) / params.batch_size)
    steps = (params.head_epochs + params.epochs) * per_epoch
    optimizer, schedule = adamw(list(method.body().values()), method.head, params, steps)
    best = BestEpoch(method.changing(), params.stop_on)

    def train_epoch() -> None:
        for batch in chunks(batches.sample(step.train, len(step.train)), params.batch_size):
            method.progress = schedule.last_epoch / steps
            optimizer.zero_grad()
            method.backward(batch)
            if not torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM).isfinite():
                raise CvqaError(f"{label} diverged: lower its pace, or the weights of its losses.")
            optimizer.step()
            schedule.step()
            bar.update()

    @torch.no_grad()
    def offer(epoch: int) -> None:
        pairs = (
            (method.predict(batch), batches.scores(batch, method.head.vocabulary))
            for batch in batches.by_length(step.val, PASS_ROWS)
        )
        best.offer(epoch, validation(pairs, params.loss) if step.val else {})

    if step.val and params.head == "pretrained":
        offer(0)
    with progress_bar(label, steps, "step") as bar:
        with method.head_alone():
            for _ in range(params.head_epochs):
                train_epoch()
        if not params.epochs:
            offer(1)
        for epoch in range(1, params.epochs + 1):
            train_epoch()
            offer(epoch)
            if epoch - best.epoch >= params.patience:
                break
    best.restore()
