"""Write a generated data set of coloured shapes, so that a first run needs no download of data."""

import json
from pathlib import Path
from random import Random

from cvqa.core.progress import track
from cvqa.data.scenes.annotators import annotate
from cvqa.data.scenes.drawing import draw_scene
from cvqa.data.scenes.params import ScenesParams
from cvqa.data.scenes.questions import ask_questions
from cvqa.data.scenes.world import sample_scene
from cvqa.storage.files import atomic, write_text


def write_scenes(params: ScenesParams, folder: Path) -> Path:
    """Write `images/*.png` and `questions.jsonl` into `folder`, and return the latter.

    Each image has generators of its own, so asking for more images keeps the earlier ones, and
    the image size changes no question.
    """
    lines = []
    with atomic(folder / "images") as images:
        images.mkdir()
        for index in track(range(params.images), "Generating scenes", "image"):
            name = f"{index:06d}"
            content, style, votes = (
                Random(f"{params.seed}/{name}/{use}") for use in ("content", "style", "votes")
            )
            scene = sample_scene(content)
            draw_scene(scene, params.size, style).save(images / f"{name}.png")
            questions = ask_questions(scene, params.questions_per_image, content)
            for number, question in enumerate(questions):
                row = {
                    "id": f"{name}-{number}",
                    "image": f"images/{name}.png",
                    "question": question.text,
                    "answers": annotate(question.truth, votes),
                    "task": question.task,
                    "domain": scene.domain,
                }
                lines.append(json.dumps(row) + "\n")
    table = folder / "questions.jsonl"
    write_text(table, "".join(lines))
    return table
