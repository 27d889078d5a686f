"""The kind `cogr`: CoGR-MoE's mixture as the expert of a task whose questions all have options."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import torch
from scipy.special import log_softmax
from torch import Tensor

from cvqa.backbones.base import Backbone, Proposal
from cvqa.backbones.untrained import Option
from cvqa.choice.answering import score_options
from cvqa.choice.examples import EmbeddedQuestions, WordEmbedder
from cvqa.choice.mixture import TrainedMixture
from cvqa.choice.params import MixtureParams
from cvqa.choice.training import Trainer
from cvqa.core.errors import CvqaError
from cvqa.experts.expert import Expert
from cvqa.experts.opinion import Opinion
from cvqa.experts.params import ExpertConfig
from cvqa.experts.questions import Question
from cvqa.experts.task import Task
from cvqa.storage import layout
from cvqa.storage.parquet import read_table


class CogrExpert(Expert):
    """Once trained, it needs no cue and no language model."""

    needs_options = True

    def __init__(self, backbone: Backbone, config: ExpertConfig) -> None:
        self._backbone, self._config, self._words = backbone, config, WordEmbedder(backbone)

    def train(self, task: Task, folder: Path) -> None:
        rows, cues = read_table(layout.CHOICE_QUESTIONS), read_table(layout.TRAINING_CUES)
        trainer = Trainer(rows, features_table(rows, task, self._backbone), cues, self._words)
        trainer.fit(MixtureParams(**self._config.settings)).save(folder / layout.MIXTURE)

    def load(self, folder: Path) -> None:
        self._trained = TrainedMixture.load(folder / layout.MIXTURE)

    def answer(self, questions: Sequence[Question]) -> Opinion:
        raise CvqaError("CoGR-MoE needs options.")

    def choose(self, questions: Sequence[Question]) -> Opinion:
        encoding, options = questions[0].encoding, [question.options for question in questions]
        features = (
            torch.stack([encoding.features[question.row] for question in questions]).half().float()
        )
        proposals = [encoding.proposals[question.row] for question in questions]
        known = list(map(partial(likelihoods, self._backbone), features, proposals, options))
        batch = EmbeddedQuestions(features.cpu(), options, known, self._words)
        scored = score_options(self._trained.mixture, batch)
        lines = log_softmax(scored.logits / self._trained.temperature, axis=1).tolist()
        listed = [
            list(zip(own, line, strict=False)) for own, line in zip(options, lines, strict=True)
        ]
        gates = [
            {f"expert {e + 1}": float(own[e] / own[chosen].sum()) for e in chosen}
            for own, chosen in zip(scored.gates, scored.chosen, strict=True)
        ]
        return replace(Opinion.of_lists(listed), gates=gates)


def features_table(rows: pa.Table, task: Task, backbone: Backbone) -> pa.Table:
    """For `rows` of questions.parquet, which are the task's with their options as given."""
    table = read_table(layout.features_file(task.name), ["id", "fused", "proposals"])
    proposals = ([Option(**own) for own in row] for row in table["proposals"].to_pylist())
    features, options = task.unadapted(range(len(rows))), rows["options"].to_pylist()
    found = map(partial(likelihoods, backbone), features, proposals, options)
    texts = zip(rows["question"].to_pylist(), options, strict=True)
    cut = [any(backbone.tokenize([question, *own])[1]) for question, own in texts]
    return (
        table.drop_columns("proposals")
        .append_column("likelihoods", pa.array(found, pa.list_(pa.float32())))
        .append_column("truncated", pa.array(cut, pa.bool_()))
    )


@torch.no_grad()
def likelihoods(
    backbone: Backbone, feature: Tensor, ranked: Sequence[Proposal], options: Sequence[str]
) -> list[float] | None:
    """The log-probability of generating each option. None if the backbone cannot generate."""
    if not ranked:
        return None
    rest = {own.text: own.rest_log_prob for own in ranked}
    firsts = backbone.first_tokens(feature, options)
    return [first + rest[text] for text, (_, first) in zip(options, firsts, strict=True)]
