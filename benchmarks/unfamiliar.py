"""How often a saved model abstains on its own test rows, on blank images and on another domain.

    python benchmarks/unfamiliar.py PROJECT OTHER_PROJECT

PROJECT has run with `abstain.risk` set. Of OTHER_PROJECT only the stream is read.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from PIL import Image

import cvqa
from cvqa.data.rows import read_image_paths
from cvqa.storage import layout


def sample(project: Path, images: int) -> pd.DataFrame:
    """The test questions about a few images. Their names are hashes, so the first are random."""
    rows = pd.read_parquet(project / layout.STREAM / "tasks").query("split == 'test'")
    rows = rows[rows["image"].isin(sorted(set(rows["image"]))[:images])].sort_values("image")
    paths = read_image_paths(project / layout.STREAM)
    return rows.assign(path=[project / paths[image] for image in rows["image"]])


def main(project: Path, other: Path, images: int = 100, other_images: int = 20) -> None:
    model, blank = cvqa.load(project / layout.MODEL), Image.new("RGB", (224, 224), "gray")
    own, foreign = sample(project, images), sample(other, other_images)
    cases = {
        "Own test rows": list(zip(own["path"], own["question"], strict=True)),
        "The same questions, a blank image": [(blank, question) for question in own["question"]],
        "Another domain": list(zip(foreign["path"], foreign["question"], strict=True)),
    }
    answers = {name: model.ask_many(pairs) for name, pairs in cases.items()}
    print("| | Questions | Abstained | Mean confidence |\n|---|---|---|---|")
    for name, found in answers.items():
        abstained, confidence = np.mean([(a.abstained, a.confidence) for a in found], axis=0)
        print(f"| {name} | {len(found)} | {abstained:.0%} | {confidence:.2f} |")

    asked = ["image", "question"]  # An id need only be unique within its task.
    piped = pd.read_parquet(project / layout.PREDICTIONS).drop_duplicates(asked).set_index(asked)
    piped = piped.loc[pd.MultiIndex.from_frame(own[asked])]
    same = sum(piped["answer"] == [answer.answer for answer in answers["Own test rows"]])
    gap = (piped["confidence"] - [a.confidence for a in answers["Own test rows"]]).abs().max()
    print(f"\n{same} of {len(own)} answers equal the pipeline's; confidences are within {gap:.4f}.")


if __name__ == "__main__":
    typer.run(main)
