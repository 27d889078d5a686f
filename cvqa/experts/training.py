"""Training one expert: LoRA on the backbone's top, and any head, from one task alone."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from cvqa.backbones.base import Backbone
from cvqa.backbones.device import moved
from cvqa.core.hashing import derive_seed
from cvqa.experts.checkpoint import Checkpoint
from cvqa.experts.heads import Head, among_options, new_head
from cvqa.experts.likelihood import WriterLearner
from cvqa.experts.loop import Learner, fit
from cvqa.experts.losses import make_loss, validation
from cvqa.experts.optimizing import expert_regimen, fresh_lora
from cvqa.experts.params import ExpertParams
from cvqa.experts.saving import save_expert
from cvqa.experts.task import Task
from cvqa.experts.vocabulary import Vocabulary, learn_vocabulary


def train_expert(
    backbone: Backbone,
    task: Task,
    params: ExpertParams,
    folder: Path,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Train and save. The backbone is left as it was found."""
    references = [task.references[row] for row in task.rows("train")]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(params.seed, task.name))
        head, vocabulary = None, Vocabulary([], task.rule)
        if not params.writes:
            vocabulary = learn_vocabulary(references, params, task.rule)
            if params.head_sees_image == "auto":
                sees = _image_helps(backbone, task, vocabulary, params)
                params = params.model_copy(update={"head_sees_image": sees})
            head = _first_head(backbone, task, vocabulary, params)
        with fresh_lora(backbone, params) as adapted:
            if head:
                with head.constrained():
                    history = fit(_ExpertLearner(backbone, head, task, params), checkpoint)
            else:
                train, val = ([(task, row) for row in task.rows(s)] for s in ("train", "val"))
                learner = WriterLearner(f"training {task.name}", backbone, train, val, params)
                history = fit(learner, checkpoint)
            record = {"task": task.name, "head": params.head, "training": history}
            if params.writes:
                record |= {"longest_answer": backbone.longest_answer(task.taught_answers)}
            save_expert(folder, adapted, backbone, head, record | vocabulary.to_record())


def _first_head(
    backbone: Backbone, task: Task, vocabulary: Vocabulary, params: ExpertParams
) -> Head:
    head, taught = new_head(params, vocabulary, backbone), task.rows("train")
    if head.image_term:
        head.image_term.observe(task.unadapted(taught), task.pooled_images(taught))
    return head


def _image_helps(
    backbone: Backbone, task: Task, vocabulary: Vocabulary, params: ExpertParams
) -> bool:
    """Where the feature already holds what is asked, the image term only memorises images."""

    def validation_loss(trial: ExpertParams) -> float:
        # Both trials see the same batches, and leave the expert's own draws as they were.
        with torch.random.fork_rng(devices=[]):
            head = _first_head(backbone, task, vocabulary, trial)
            with head.constrained():
                history = fit(_ExpertLearner(backbone, head, task, trial))
        return min(epoch["loss"] for epoch in history["validation"])

    if not task.rows("val"):
        return False
    without, seeing = map(validation_loss, params.head_trials())
    return seeing < without


class _ExpertLearner(Learner):
    advice = "lower its learning rates."

    def __init__(self, backbone: Backbone, head: Head, task: Task, params: ExpertParams) -> None:
        self._backbone, self.head, self._task, self._params = backbone, head, task, params
        self._train, self._val = task.rows("train"), task.rows("val")
        self.label = f"training {task.name}"
        self.train_rows, self.has_validation = len(self._train), bool(self._val)
        body = [weight for weight in backbone.model.parameters() if weight.requires_grad]
        self.regimen = expert_regimen(body, head, params)
        self.changing = [*body, *head.parameters()]
        counts = head.vocabulary.counts(task.references[row] for row in self._train)
        self._loss = make_loss(params.loss, counts, params.margin)

    def gradients(
        self, batches: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        """A batch too large for one pass accumulates its gradient over several."""
        rows = [[self._train[at] for at in batch] for batch in batches]
        passes = [self._task.states.passes(batch, len(batch)) for batch in rows]
        found = self._logits([part for parts in passes for part in parts], head_only)
        for batch, parts in zip(rows, passes, strict=True):
            scores, before = self._scores(batch), 0
            for part in parts:
                # Among constant rows, a part is weighted exactly as in the whole batch.
                after = len(batch) - before - len(part)
                logits = pad(next(found), (0, 0, before, after))
                # Another part may have more options.
                logits = pad(logits, (0, scores.shape[1] - logits.shape[1]), value=-torch.inf)
                # Every part meets the noise that the whole batch would.
                with torch.random.fork_rng(devices=[], enabled=after > 0):
                    self._loss(logits, scores, done()).backward()
                before += len(part)
            yield

    def validate(self, head_only: bool) -> dict[str, float]:
        batches = self._task.states.by_length(self._val, self._params.batch_size)
        pairs = zip(self._logits(batches, head_only), map(self._scores, batches), strict=True)
        return validation(pairs, self._params.loss)

    def _logits(self, batches: Sequence[Sequence[int]], head_only: bool) -> Iterator[Tensor]:
        task = self._task
        features = (
            map(task.unadapted, batches)
            if head_only
            else map(self._backbone.top, task.states.batches(batches))
        )
        for rows, given in zip(batches, features, strict=True):
            proposed, options = task.proposed(rows), [task.options[row] for row in rows]
            logits = self.head(given, proposed, task.pooled_images(rows))
            yield among_options(logits, self.head.vocabulary, proposed, options)

    def _scores(self, rows: Sequence[int]) -> Tensor:
        return moved(self._task.scores(self.head.vocabulary, rows), self._task.device)
