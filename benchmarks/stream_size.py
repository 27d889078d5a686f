"""Time and memory of stream building, on generated files in VQA v2's layout and of its size.

Images are tiny, and are checked once beforehand, so that the figures are for the text: decoding
real photographs costs what the disk and the processor make it cost.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from cvqa.data.image_files.check import verify
from cvqa.data.params import StreamParams
from cvqa.data.stream import build_stream
from cvqa.data.tasks.published import VQACL_TASK_OF_TYPE, VQACL_TASKS
from cvqa.storage.costs import peak_resident_bytes
from cvqa.storage.files import read_record

QUESTIONS_PER_IMAGE = 5.35
TRAIN_SHARE = 0.674
WORDS = [f"word{number}" for number in range(20_000)]
ANSWERS = [f"answer {number}" for number in range(200_000)]


def generate(folder: Path, questions: int) -> None:
    train = int(questions * TRAIN_SHARE)
    for name, ids in (("train2014", range(train)), ("val2014", range(train, questions))):
        (folder / name).mkdir()
        # An offset keeps the two splits from sharing the image at their border.
        images = [int(id_ / QUESTIONS_PER_IMAGE) + (name == "val2014") for id_ in ids]
        for image in set(images):
            one_pixel = b"P6 1 1 255\n" + image.to_bytes(3)
            (folder / name / f"COCO_{name}_{image:012d}.jpg").write_bytes(one_pixel)
        asked, annotated = zip(*_records(ids, images), strict=True)
        for file, key, records in (
            (f"v2_OpenEnded_mscoco_{name}_questions.json", "questions", asked),
            (f"v2_mscoco_{name}_annotations.json", "annotations", annotated),
        ):
            text = f'{{"data_subtype": "{name}", "{key}": [{", ".join(records)}]}}'
            (folder / file).write_text(text)
    list(verify(sorted(folder.glob("*/*.jpg"))))


def _records(ids: range, images: list[int]) -> Iterator[tuple[str, str]]:
    draw = random.Random(ids.start)
    kinds = list(VQACL_TASK_OF_TYPE)
    long_tail = list(accumulate(1 / rank for rank in range(1, len(ANSWERS) + 1)))
    for id_, image in zip(ids, images, strict=True):
        kind = draw.choice(kinds)
        answers = draw.choices(ANSWERS, cum_weights=long_tail, k=10)
        both = {"question_id": id_, "image_id": image}
        annotation = {
            "question_type": kind,
            "answer_type": "other",
            "multiple_choice_answer": answers[0],
            "answers": [
                {"answer": answer, "answer_confidence": "yes", "answer_id": number}
                for number, answer in enumerate(answers, 1)
            ],
        }
        question = {"question": f"{kind} {' '.join(draw.choices(WORDS, k=3))}?"}
        yield json.dumps(both | question), json.dumps(both | annotation)


def measure(data: Path, stream: Path) -> dict[str, Any]:
    wall, cpu = time.perf_counter(), time.process_time()
    build_stream(StreamParams(data=str(data), tasks=VQACL_TASKS), stream)
    summary = read_record(stream / "summary.json")
    kept = sum(task["train"] + task["val"] + task["test"] for task in summary["tasks"].values())
    return {
        "questions": kept + sum(summary["left_out"].values()),
        "json_mb": round(sum(file.stat().st_size for file in data.glob("*.json")) / 1e6),
        "wall_seconds": round(time.perf_counter() - wall, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
        "peak_memory_gb": round((peak_resident_bytes() or 0) / 1e9, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=660_000)
    questions = parser.parse_args().questions
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        os.environ["CVQA_CACHE"] = str(Path(scratch, "store"))
        # A process for each step, so that the peak memory is that of building alone.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            pool.submit(generate, data, questions).result()
            figures = pool.submit(measure, data, Path(scratch, "stream")).result()
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
