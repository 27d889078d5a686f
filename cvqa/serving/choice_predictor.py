"""One batch through a multiple-choice model. It needs no cue, no language model and no label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import Source
from cvqa.choice.answering import ranking, score_options
from cvqa.choice.examples import EmbeddedQuestions, Words
from cvqa.choice.features import read_options
from cvqa.choice.mixture import Trained
from cvqa.routing.judging import Cutoff
from cvqa.serving.answer import NOT_WHOLE, Alternative, ChoiceAnswer, not_sure
from cvqa.serving.manifest import MIXTURE, ChoiceManifest


class ChoicePredictor:
    """Nothing in it changes after loading."""

    def __init__(
        self,
        folder: Path,
        manifest: ChoiceManifest,
        source: Source,
        device: str,
        threshold: float | None,
    ) -> None:
        self._threshold = manifest.threshold if threshold is None else threshold
        self._trained, self._digest = Trained.load(folder / MIXTURE), manifest.short_digest
        # Building layers draws random numbers, which belong to the caller.
        with torch.random.fork_rng(devices=[]):
            self.backbone = load_backbone(source, manifest.backbone, device)
        self._words = Words(self.backbone)

    def choose(
        self, images: Sequence[Tensor], questions: Sequence[str], given: Sequence[Sequence[str]]
    ) -> list[ChoiceAnswer]:
        """Options are scored in sorted order, so that the given order cannot change a bit."""
        options = [sorted(own) for own in given]
        readings = read_options(self.backbone, images, questions, options)
        features = torch.tensor(np.stack([found.feature for found in readings]))
        batch = EmbeddedQuestions(
            features, options, [found.likelihoods for found in readings], self._words
        )
        scored = score_options(self._trained.mixture, batch)
        flaws, answers = self.backbone.reader.flaws(questions, options), []
        for row, shares in enumerate(scored.probabilities(self._trained.temperature, options)):
            by_text = dict(zip(options[row], shares, strict=True))
            best, *others = (options[row][place] for place in ranking(shares, options[row]))
            gates = {f"expert {e + 1}": float(scored.gates[row, e]) for e in scored.chosen[row]}
            reason = NOT_WHOLE[flaw] if (flaw := flaws[row]) else None
            if not reason and by_text[best] < self._threshold:
                reason = not_sure(Cutoff(self._threshold, "given"))
            answers.append(
                ChoiceAnswer(
                    answer=best,
                    confidence=by_text[best],
                    abstained=bool(reason),
                    reason=reason,
                    experts={name: gate / sum(gates.values()) for name, gate in gates.items()},
                    alternatives=[Alternative(text, by_text[text]) for text in others],
                    truncated=readings[row].truncated,
                    model=self._digest,
                    options={text: by_text[text] for text in given[row]},
                )
            )
        return answers
