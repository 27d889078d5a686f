"""Training the mixture on the frozen backbone's features, and calibrating it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax

from cvqa.backbones.device import moved
from cvqa.choice.answering import score_options
from cvqa.choice.examples import CuedQuestions, EmbeddedQuestions, WordEmbedder, in_split
from cvqa.choice.mixture import Guidance, Mixture, TrainedMixture, total_loss
from cvqa.choice.params import MixtureParams
from cvqa.core.hashing import derive_seed
from cvqa.experts.loop import Learner, Optimization, fit
from cvqa.routing.scaling import fit_scaling

_FINAL_RATE = 0.01
# Adam moves each weight by about the learning rate, so the few lone weights must hurry to keep up.
_PRIOR_RATE = 100


class Trainer:
    """Holds the training and validation rows, and no test row."""

    def __init__(
        self, rows: pa.Table, features: pa.Table, cues: pa.Table, words: WordEmbedder
    ) -> None:
        train, val = (in_split(split, rows, features) for split in ("train", "val"))
        self._lessons = CuedQuestions(EmbeddedQuestions.of(*train, words), train[0], cues, words)
        self._val = EmbeddedQuestions.of(*val, words)
        self._val_answers = val[0]["answer"].to_numpy()
        self._device = words.device

    def fit(self, params: MixtureParams) -> TrainedMixture:
        features = self._lessons.questions.features
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed("mixture", params.seed))
            mixture = Mixture(features.shape[1], params)
            mixture.standardise_for(features)
            mixture.to(self._device)
            # Seeded anew, so that every variant of one seed sees the same batches.
            torch.manual_seed(derive_seed("batches", params.seed))
            history = fit(_MixtureLearner(mixture, self._lessons, self._val, self._val_answers))
        best = history["validation"][history["best_epoch"]]
        return TrainedMixture(mixture.cpu(), best["temperature"], history)


class _MixtureLearner(Learner):
    label, advice, has_validation = "the mixture", "lower mixture.learning_rate.", True

    def __init__(
        self,
        mixture: Mixture,
        lessons: CuedQuestions,
        val: EmbeddedQuestions,
        val_answers: NDArray[np.integer],
    ) -> None:
        self._mixture, self._lessons = mixture, lessons
        self._val, self._val_answers = val, val_answers
        self.train_rows, self.changing = len(lessons.questions), list(mixture.parameters())
        self.optimization = _optimization(mixture, self.train_rows)

    def gradients(
        self, batches: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        params, device = self._mixture.params, self._mixture.prior.device
        for rows in map(torch.tensor, batches):
            inputs = self._lessons.questions.inputs(rows, device)
            targets = self._lessons.targets(rows, device, params.uncertainty)
            differences = targets.positive - targets.negative
            by_text = moved(torch.rand(len(rows), 1, 1) < params.text_share, device)
            guidance = Guidance(
                targets.correct(differences), torch.where(by_text, inputs.options, differences)
            )
            total_loss(self._mixture(inputs, guidance), targets, params).backward()
            yield

    def validate(self, head_only: bool) -> dict[str, float]:
        """With the student alone: the teacher has seen the answer."""
        logits, answers = score_options(self._mixture, self._val).logits, self._val_answers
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


def _optimization(mixture: Mixture, rows: int) -> Optimization:
    """AdamW with a cosine decay. Untrained, the mixture is the backbone, which competes too."""
    params = mixture.params
    groups: list[dict[str, Any]] = [
        {"params": [mixture.prior], "lr": params.learning_rate * _PRIOR_RATE, "weight_decay": 0},
        {"params": [weight for weight in mixture.parameters() if weight is not mixture.prior]},
    ]

    def decay(step: int, steps: int) -> float:
        left = (1 + math.cos(math.pi * step / steps)) / 2
        return _FINAL_RATE + (1 - _FINAL_RATE) * left

    steps_per_epoch = math.ceil(rows / params.batch_size)
    return Optimization(
        optimizer=torch.optim.AdamW(
            groups, params.learning_rate, fused=mixture.prior.device.type in ("cpu", "cuda")
        ),
        decay=decay,
        max_warm_up=100,
        max_gradient_norm=1.0,
        batch_size=params.batch_size,
        epochs=max(params.epochs, math.ceil(params.min_steps / steps_per_epoch)),
    )
