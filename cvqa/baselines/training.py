"""A baseline learning one step, in the loop that trains the experts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from cvqa.baselines import batch as batches
from cvqa.baselines.method import PASS_ROWS, Method, Step
from cvqa.experts.generative import LikelihoodLearner
from cvqa.experts.heads import new_head
from cvqa.experts.loop import Learner, expert_optimization, fit
from cvqa.experts.losses import validation


def learn(method: Method, step: Step, label: str) -> None:
    if method.params.writes:  # Its methods differ only in the rows that they learn from.
        method.step = step
        fit(
            LikelihoodLearner(
                label, method.backbone, step.train, step.val, method.params, method.recall
            )
        )
        return
    _grow_head(method, step)
    method.enter(step)
    if method.descends:
        with method.training():
            fit(_MethodLearner(method, step, label))
    method.finish()


def _grow_head(method: Method, step: Step) -> None:
    """Give new answers columns at the end. A head made for all tasks would look ahead."""
    old = method.head if step.number else None
    vocabulary = old.vocabulary.extended(step.answers) if old else step.answers
    method.head = new_head(method.params, vocabulary, method.backbone)
    state = method.head.state_dict()
    for name, weight in old.state_dict().items() if old else ():
        (state[name][: len(weight)] if weight.ndim else state[name]).copy_(weight)
    if term := method.head.image_term:
        term.observe(batches.unadapted(step.train), batches.pooled_images(step.train))


class _MethodLearner(Learner):
    advice = "lower its pace, or the weights of its losses."

    def __init__(self, method: Method, step: Step, label: str) -> None:
        self._method, self._step, self.label, self.head = method, step, label, method.head
        self.optimization = expert_optimization(
            list(method.body().values()), method.head, method.params
        )
        self.changing = list(method.changing())
        self.train_rows, self.has_validation = len(step.train), bool(step.val)

    def gradients(
        self, places: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        for batch in places:
            self._method.progress = done()
            self._method.backward([self._step.train[at] for at in batch])
            yield

    def validate(self, head_only: bool) -> dict[str, float]:
        predict, known = self._method.predict, self.head.vocabulary
        pairs = (
            (batches.among_options(predict(batch), batch, known), batches.scores(batch, known))
            for batch in batches.by_length(self._step.val, PASS_ROWS)
        )
        return validation(pairs, self._method.params.loss)

    def head_alone(self) -> AbstractContextManager[None]:
        return self._method.head_alone()
