"""What a reader must know before trusting the figures. None of it quotes the user's rows."""

from collections.abc import Iterator, Mapping
from typing import Any

from cvqa.backbones.sources import TINY_MODELS
from cvqa.report.warnings import (
    SMALL_TEST_SET,
    TINY_BACKBONE,
    saw_the_data,
    trained_on,
    unrecognised_training_data,
)


def caveats(data: Mapping[str, Any], metrics: Mapping[str, Any], backbone: str) -> Iterator[str]:
    if backbone in TINY_MODELS:
        yield TINY_BACKBONE
    model, _ = trained_on(backbone)
    yield from unrecognised_training_data(backbone)
    for name, found in data["sets"].items():
        if found["generated"]:
            yield f"The questions of {name} are generated."
        if found["derived"]:
            yield (
                f"Options in {name} are derived from its other answers, so its figures cannot be "
                "compared with published ones."
            )
        if saw_the_data(found, backbone):
            yield f"{model} was trained on VQA v2, so figures on {name} are optimistic."
        if 0 < found["test"] < SMALL_TEST_SET:
            yield f"{name} has {found['test']} test questions: only large differences count."
        if found["test"] and not found["val"]:
            yield f"Confidence was calibrated on other sets than {name}, and may not hold there."
    if (rows := sum(found["val"] for found in data["sets"].values())) < SMALL_TEST_SET:
        yield f"Only {rows} validation questions chose the epoch and calibrated the probabilities."
    if data["shared_images"]:
        yield "The splits share images, so the figures are optimistic."
    if failed := (cues := metrics["cues"])["failed_sides"]:
        yield (
            f"Of {cues['sides']:,} positive and negative sides of options, {failed:,} "
            f"({failed / cues['sides']:.1%}) got no usable cue at the first attempt."
        )
    if not metrics["best_epoch"]:
        yield "No epoch improved on the validation rows, so the model is the untrained one."
    if metrics["truncated"]:
        yield f"Test questions or options cut to the token limit: {metrics['truncated']:,}."
