"""Write a generated data set of coloured shapes, so that a first run needs no download of data."""

import json
from pathlib import Path
from random import Random

from cvqa.core.progress import track
from cvqa.data.params import ScenesParams
from cvqa.data.scenes.drawing import draw_scene
from cvqa.data.scenes.questions import ask_questions
from cvqa.data.scenes.world import sample_scene
from cvqa.storage.files import atomic, write_text

ANNOTATORS = 10
_SYNONYM_RATE = 0.06
_CONFUSION_RATE = 0.04

# The house word first, then synonyms. A pretrained model prefers the everyday word, so wherever
# the two differ there is something to learn that is plainly visible in the image.
_WORDS = {
    "circle": ("disc", "circle", "round"),
    "square": ("tile", "square", "box"),
    "diamond": ("rhombus", "diamond"),
    "cross": ("plus sign", "cross", "plus"),
    "crescent": ("crescent", "moon"),
    "arrow": ("arrow", "pointer"),
    "blue": ("cobalt", "blue", "dark blue"),
    "yellow": ("gold", "yellow"),
    "purple": ("violet", "purple"),
    "turquoise": ("aqua", "turquoise", "light blue"),
    "gray": ("gray", "grey", "silver"),
    "top": ("upper half", "top"),
    "bottom": ("lower half", "bottom"),
    "middle": ("center", "middle"),
    "top left": ("upper left", "top left"),
    "top right": ("upper right", "top right"),
    "bottom left": ("lower left", "bottom left"),
    "bottom right": ("lower right", "bottom right"),
    "0": ("0", "none"),
    "1": ("1", "one"),
    "2": ("2", "two"),
    "3": ("3", "three"),
}
_MISTAKEN_FOR = {
    "yes": "no", "no": "yes",
    "circle": "oval", "square": "rectangle", "triangle": "pyramid", "diamond": "kite",
    "hexagon": "octagon", "cross": "x", "arrow": "triangle",
    "red": "orange", "blue": "purple", "green": "turquoise", "yellow": "orange", "purple": "blue",
    "orange": "red", "pink": "purple", "brown": "orange", "turquoise": "blue",
    "left": "right", "right": "left",
    "top left": "left", "top right": "right", "bottom left": "left", "bottom right": "right",
    "0": "1", "1": "2", "2": "3", "3": "2", "4": "3", "5": "4",
}  # fmt: skip


def annotate(truth: str, random: Random) -> list[str]:
    """Ten simulated annotators, who mostly follow a house style and sometimes slip."""
    return [_answer(truth, random) for _ in range(ANNOTATORS)]


def _answer(truth: str, random: Random) -> str:
    seen = _MISTAKEN_FOR.get(truth, truth) if random.random() < _CONFUSION_RATE else truth
    house_word, *synonyms = _WORDS.get(seen, (seen,))
    return random.choice(synonyms) if synonyms and random.random() < _SYNONYM_RATE else house_word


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
