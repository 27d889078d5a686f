"""Training the mixture on the frozen backbone's features, and calibrating it."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import log_softmax
from torch import Tensor

from cvqa.choice.answering import score_options
from cvqa.choice.examples import Lessons, Questions, in_split
from cvqa.choice.losses import total_loss
from cvqa.choice.mixture import Guidance, Mixture, Trained
from cvqa.choice.params import MixtureParams
from cvqa.choice.words import Words
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import derive_seed
from cvqa.core.progress import track
from cvqa.experts.early_stopping import BestEpoch
from cvqa.routing.scaling import fit_scaling

_WARM_UP = 100
_FINAL_PACE = 0.01
_MAX_GRADIENT_NORM = 1.0
# Adam moves each weight by about the learning rate, so the few lone weights must hurry to keep up.
_PRIOR_PACE = 100


class Trainer:
    """Holds the training and validation rows, and no test row."""

    def __init__(self, rows: pa.Table, features: pa.Table, cues: pa.Table, words: Words) -> None:
        train, val = (in_split(split, rows, features) for split in ("train", "val"))
        self._train, self._val = Questions.of(*train, words), Questions.of(*val, words)
        self._lessons = Lessons(self._train, train[0], cues, words)
        self._val_answers = val[0]["answer"].to_numpy()

    def fit(self, params: MixtureParams) -> Trained:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed("mixture", params.seed))
            mixture = Mixture(self._train.features.shape[1], params)
        mixture.standardise_for(self._train.features)
        # Apart from the weights' generator, so that every variant of one seed sees equal batches.
        random = torch.Generator().manual_seed(derive_seed("batches", params.seed))
        per_epoch = math.ceil(len(self._train) / params.batch_size)
        epochs = max(params.epochs, math.ceil(params.min_steps / per_epoch))
        optimizer, schedule = _adamw(mixture, params.learning_rate, epochs * per_epoch)
        best = BestEpoch(weights := list(mixture.parameters()), "loss")
        best.offer(0, self._validate(mixture))  # Untrained, it is the backbone, which competes too.
        for epoch in track(range(1, epochs + 1), "mixture", "epoch"):
            for rows in torch.randperm(len(self._train), generator=random).split(params.batch_size):
                optimizer.zero_grad()
                self._loss(mixture, rows, random).backward()
                if not torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM).isfinite():
                    raise CvqaError("the mixture diverged: lower mixture.learning_rate.")
                optimizer.step()
                schedule.step()
            best.offer(epoch, self._validate(mixture))
        best.restore()
        history = {"best_epoch": best.epoch, "validation": best.history}
        return Trained(mixture, best.history[best.epoch]["temperature"], history)

    def _loss(self, mixture: Mixture, rows: Tensor, random: torch.Generator) -> Tensor:
        params, inputs = mixture.params, self._train.inputs(rows)
        targets = self._lessons.targets(rows, params.uncertainty)
        differences = targets.positive - targets.negative
        by_text = torch.rand(len(rows), 1, 1, generator=random) < params.text_share
        guidance = Guidance(
            targets.correct(differences), torch.where(by_text, inputs.options, differences)
        )
        return total_loss(mixture(inputs, guidance), targets, params)

    def _validate(self, mixture: Mixture) -> dict[str, float]:
        """With the student alone: the teacher has seen the answer."""
        logits, answers = score_options(mixture, self._val).logits, self._val_answers
        is_correct = np.arange(logits.shape[1]) == answers[:, None]
        # As in Platt scaling, n rows cannot vouch for more than (n + 1) / (n + 2).
        wrong, doubt = np.isfinite(logits) & ~is_correct, 1 / (len(logits) + 2)
        targets = (1 - doubt) * is_correct + doubt * wrong / wrong.sum(axis=1, keepdims=True)
        scaling = fit_scaling("temperature", logits, targets)
        log_shares = log_softmax(scaling.apply(logits), axis=1)
        return {
            "loss": float(-(targets[targets > 0] @ log_shares[targets > 0]) / len(logits)),
            "score": float((logits.argmax(1) == answers).mean()),
            "temperature": scaling.temperature,
        }


def _adamw(
    mixture: Mixture, learning_rate: float, steps: int
) -> tuple[torch.optim.AdamW, torch.optim.lr_scheduler.LambdaLR]:
    """With a linear warm-up, and then a cosine decay to a hundredth."""
    others = [weight for weight in mixture.parameters() if weight is not mixture.prior]
    hurried = {"params": [mixture.prior], "lr": learning_rate * _PRIOR_PACE, "weight_decay": 0}
    groups: list[dict[str, Any]] = [{"params": others}, hurried]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)
    warm_up = min(_WARM_UP, steps // 10)

    def pace(step: int) -> float:
        if step < warm_up:
            return (step + 1) / (warm_up + 1)
        left = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
        return _FINAL_PACE + (1 - _FINAL_PACE) * left

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, pace)
