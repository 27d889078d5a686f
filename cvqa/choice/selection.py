"""Which rows of the sets are used: those that can have options, leak no image, and are sampled."""

from collections import Counter

from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.derived import Distractors
from cvqa.choice.sets import QuestionSet
from cvqa.core.hashing import digest
from cvqa.data.notices import notice
from cvqa.data.params import StreamParams
from cvqa.data.parsing.records import Log, Record
from cvqa.data.tasks.splits import SPLITS
from cvqa.data.writing import derive_ids

_ADVICE = {
    "train": "Give a set with training rows, or set stream.resplit=true to cut by image.",
    "val": "They come from the sets that train: give those more images.",
    "test": "Give more images, or add a set with `use: test` to choice_data.sets.",
}


def select(
    sets: list[QuestionSet], stream: StreamParams, params: ChoiceDataParams, log: Log
) -> tuple[dict[str, Distractors], int]:
    """Narrow the sets. Returns each one's distractors, and how many images splits had shared."""
    for found in sets:
        _give_unique_ids(found.records)
    # Before sampling, so that a row's options do not depend on the size of the sample.
    distractors = {found.name: _find_distractors(found, log) for found in sets}
    shared = _separate_images(sets, stream, log)
    _take_samples(sets, params, log)
    return distractors, shared


def _give_unique_ids(records: list[Record]) -> None:
    """Number the rows that share an id, in an order that is not the files'."""
    records.sort(key=lambda r: (r.image, r.question, r.label, r.split, r.answers, r.options or []))
    derive_ids(records)
    uses = Counter(record.id for record in records)
    taken = set(uses)
    numbers: Counter[str | None] = Counter()
    for record in records:
        if uses[given := record.id] > 1:
            while record.id in taken:
                numbers[given] += 1
                record.id = f"{given}-{numbers[given]}"
            taken.add(record.id)


def _find_distractors(found: QuestionSet, log: Log) -> Distractors:
    """Count the set's answers, and leave out the open-ended rows that they offer no choice."""
    needed = any(not record.options for record in found.records)
    counted = found.records if found.use == "test" else found.rows("train")
    distractors = Distractors(counted if needed else [])
    kept = [record for record in found.records if record.options or distractors.exist_for(record)]
    _keep(found, kept, "no wrong answer to offer as an option", log)
    return distractors


def _separate_images(sets: list[QuestionSet], stream: StreamParams, log: Log) -> int:
    """Keep each image in the last of its splits, over all sets. Returns how many were shared."""
    images = {
        split: {record.image for found in sets for record in found.rows(split)} for split in SPLITS
    }
    barred = {"train": images["val"] | images["test"], "val": images["test"]}
    shared = len({image for split in barred for image in images[split] & barred[split]})
    if shared and stream.allow_shared_images:
        log.warn(
            notice(
                "The splits share {n} image{s}, so scores are higher than they would be "
                "on new images.",
                n=shared,
            )
        )
    elif shared:
        reasons = {"train": "training image is held out", "val": "validation image is tested"}
        for found in sets:
            for split, reason in reasons.items():
                kept = [
                    r for r in found.records if r.split != split or r.image not in barred[split]
                ]
                _keep(found, kept, reason, log)
    return shared


def _take_samples(sets: list[QuestionSet], params: ChoiceDataParams, log: Log) -> None:
    """The first rows in an order of hashes, so that a larger sample holds a smaller one."""
    sizes = [size for found in sets if (size := len(found.rows("train")))]
    limits = [params.train_questions, *(sizes if params.balanced else [])]
    most: dict[str, int | None] = dict.fromkeys(SPLITS, params.held_out_questions)
    most["train"] = min(filter(None, limits), default=None)

    def order(record: Record) -> str:
        return digest("sample", params.seed, record.image, record.question, record.id)

    for found in sets:
        if found.use != "test" and sizes and not found.rows("train"):
            log.warn(notice("{tasks} has no training rows.", tasks=[found.name]))
        kept = [r for split in SPLITS for r in sorted(found.rows(split), key=order)[: most[split]]]
        _keep(found, kept, "not in the sample", log)


def obstacles(sets: list[QuestionSet], stream: StreamParams, log: Log) -> list[str]:
    """Everything that keeps the questions from being written."""
    if log.problems and not stream.skip_bad_rows:
        return [log.bad_rows_message()]
    empty = [split for split in SPLITS if not any(found.rows(split) for found in sets)]
    if not empty:
        return []
    sizes = "; ".join(
        f"{found.name} has " + ", ".join(f"{len(found.rows(split)):,} {split}" for split in SPLITS)
        for found in sets
    )
    opening = f"There are no {' or '.join(empty)} rows: {sizes}."
    return [" ".join([opening, *log.left_out_lines(), _ADVICE[empty[0]]])]


def _keep(found: QuestionSet, kept: list[Record], reason: str, log: Log) -> None:
    if len(kept) < len(found.records):
        log.left_out[reason] += len(found.records) - len(kept)
    found.records = kept
