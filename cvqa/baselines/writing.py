"""The answers of a baseline on a generative backbone."""

import math

from cvqa.backbones.base import Backbone
from cvqa.backbones.reading import answer_limit
from cvqa.baselines import batch as batches
from cvqa.baselines.batch import Batch
from cvqa.experts.consulting import merge_spellings
from cvqa.experts.options import option_logits


def write_answers(backbone: Backbone, batch: Batch, count: int) -> list[tuple[str, float, float]]:
    """Each row's likeliest option or the best of `count` answers, its probability and score."""
    found = {}
    if free := [(task, row) for task, row in batch if not task.options[row]]:
        taught = (text for task in {task for task, _ in free} for text in task.taught_answers)
        limits = [answer_limit(backbone.params, backbone.longest_answer(taught))] * len(free)
        written = backbone.writing(batches.states(free)).propose(count, limits)
        for (task, row), own in zip(free, written, strict=True):
            text, log_prob = merge_spellings(own, task.rule)[0]
            found[task, row] = text, math.exp(log_prob)
    if choices := [example for example in batch if example not in found]:
        options = [sorted(task.options[row] or []) for task, row in choices]
        scored = backbone.writing(batches.states(choices)).score(options)
        for example, texts, judged in zip(choices, options, scored, strict=True):
            probability, place = option_logits(judged.log_probs, judged.tokens).softmax(0).max(0)
            found[example] = texts[int(place)], float(probability)
    rows = ((*found[task, row], task.rule, task.references[row]) for task, row in batch)
    return [(text, share, rule.score(text, references)) for text, share, rule, references in rows]
