"""How fast each kind of pass runs, on a sample of questions."""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import get_peft_model
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.trunk import QuestionState, collate, encode_images, encode_questions
from cvqa.data.images import load_image
from cvqa.experts.adapters import fresh_lora
from cvqa.pipeline.params import Params
from timing.clock import Ledger
from timing.stock import Stock, StockBlip, batches, by_length
from timing.workload import Question

_IMAGE_BATCH = 8


@torch.no_grad()
def time_floor(stock: StockBlip, sample: Sequence[Question], size: int, ledger: Ledger) -> None:
    """The image tower from the file; the question encoder and the decoder's start token."""
    seen: dict[Question, Tensor] = {}

    def see(span: slice) -> None:
        for batch in batches(sample[span], _IMAGE_BATCH):
            seen.update(zip(batch, stock.see(batch), strict=True))

    def ask(span: slice) -> None:
        for batch in by_length(sample[span], size):
            stock.start(*stock.ask(torch.stack([seen[question] for question in batch]), batch))

    ledger.warmed("image", len(sample), see)
    ledger.warmed("question", len(sample), ask)


def cvqa_rates(backbone: Backbone, sample: Sequence[Question], params: Params) -> dict[str, float]:
    ledger, size = Ledger(), params.expert.batch_size
    seen: dict[Question, Tensor] = {}
    rows: dict[Question, QuestionState] = {}

    def see(span: slice) -> None:
        for batch in batches(sample[span], 1 if backbone.device.type == "cpu" else size):
            images = [load_image(Path(question.image).read_bytes()) for question in batch]
            seen.update(zip(batch, encode_images(backbone, images), strict=True))

    def ask(span: slice) -> None:
        for batch in by_length(sample[span], size):
            found = encode_questions(
                backbone, [seen[q] for q in batch], [q.question for q in batch]
            )
            rows.update(zip(batch, found, strict=True))

    def states(span: slice) -> list[dict[str, Tensor]]:
        chosen = by_length(sample[span], size)
        return [collate([rows[question] for question in b], backbone.device) for b in chosen]

    def train(span: slice) -> None:
        for state in states(span):
            backbone.top(state).square().mean().backward()

    count, proposals = len(sample), params.features.proposals
    with torch.no_grad():
        ledger.warmed("image", count, see)
        ledger.warmed("question", count, ask)
        ledger.warmed(
            "untrained", count, lambda s: [backbone.propose(x, proposals) for x in states(s)]
        )
    with fresh_lora(backbone, params.expert):
        ledger.warmed("training", count, train)
        with torch.no_grad():
            ledger.warmed("forward", count, lambda span: list(map(backbone.top, states(span))))
    return ledger.rates()


def plain_rates(stock: Stock, sample: Sequence[Question], params: Params) -> dict[str, float]:
    """For a backbone that proposes nothing. The sample is one batch."""
    ledger, count = Ledger(), len(sample)
    with torch.no_grad():
        ledger.warmed("untrained", count, lambda span: stock.features(sample[span]))
        get_peft_model(stock.model, stock.lora(params.expert)).eval()
        ledger.warmed("forward", count, lambda span: stock.features(sample[span]))
    ledger.warmed("training", count, lambda s: stock.features(sample[s]).square().mean().backward())
    return ledger.rates()
