"""Which rule for scoring options keeps their length from deciding? For docs/choice-data.md.

    python benchmarks/option_rules.py questions.csv more.csv --images 40 --scores blip.parquet

The untrained backbone scores the options of training and validation rows, which are derived if the
data has none. Each option is also scored in a longer wording. An existing `--scores` file is read
in place of running the model, so that further rules cost nothing.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from markdown_table import markdown
from PIL import Image
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import pin
from cvqa.backbones.trunk import collate, encode_images, encode_questions
from cvqa.backbones.untrained import option_batches
from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.questions import build_questions
from cvqa.core.batching import chunks
from cvqa.data.images import load_image
from cvqa.data.params import StreamParams
from cvqa.data.rows import read_image_paths

LONGER = "it is {}"
RULES: dict[str, Callable[[Any], Any]] = {
    "Sum": lambda own: own.seen,
    "Mean per token": lambda own: own.seen / own.tokens,
    "The same, not counting the end mark": lambda own: own.seen / (own.tokens - 1),
    "Mean per character": lambda own: own.seen / own.text.str.len(),
    "PMI, grey image": lambda own: own.seen - own.blind,
    "PMI, grey image and neutral question": lambda own: own.seen - own.neutral,
}


def read_questions(data: str, images: int, most: int) -> pd.DataFrame:
    """The rows of the first images by hash, which is a sample that nothing else decides."""
    with TemporaryDirectory() as scratch:
        build_questions(
            StreamParams(data=data), ChoiceDataParams(), "all", folder := Path(scratch) / "q"
        )
        rows, paths = pd.read_parquet(folder / "questions.parquet"), read_image_paths(folder)
    rows = rows[rows.split != "test"]
    rows = rows[rows.image.isin(sorted(set(rows.image))[:images])].groupby("image").head(most)
    return rows.assign(path=rows.image.map(paths))


@torch.no_grad()
def score(backbone: Backbone, rows: pd.DataFrame, spell: Callable[[str], str]) -> pd.DataFrame:
    """A line for each wording of each option, with its log-probability in three contexts."""

    def likelihoods(
        image: Tensor, questions: list[str], options: Sequence[Sequence[str]]
    ) -> list[float]:
        found = []
        for part in option_batches(backbone, options):
            encoded = encode_questions(backbone, [image] * len(questions[part]), questions[part])
            _, rows = backbone.score(collate(encoded, backbone.device), options[part])
            found += [value for row in rows for value in row or ()]
        return found

    [grey] = encode_images(backbone, [Image.new("RGB", (224, 224), "grey")])
    parts = []
    for path, own in rows.groupby("path"):
        [image] = encode_images(backbone, [load_image(path)])
        lines = [
            (row.id, spell(wording.format(text)), place == row.answer, wording == LONGER)
            for row in own.itertuples()
            for wording in ("{}", LONGER)
            for place, text in enumerate(row.options)
        ]
        part = pd.DataFrame(lines, columns=["id", "text", "right", "longer"])
        asked = list(own.question), list(part.groupby("id", sort=False).text.agg(list))
        parts.append(part.assign(seen=likelihoods(image, *asked), blind=likelihoods(grey, *asked)))
    table = pd.concat(parts, ignore_index=True)
    groups = list(chunks(texts := sorted(set(table.text)), 16))
    neutral = likelihoods(grey, ["what is the answer?"] * len(groups), groups)
    return table.assign(
        neutral=table.text.map(dict(zip(texts, neutral, strict=True))),
        tokens=[len(ids) + 1 for ids in backbone.inner_tokens(list(table.text))],
    )


def cases(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The options on offer in each column of the result."""
    given = table[~table.longer]
    right, wrong = (
        given.id.map(given[given.right == own].groupby("id").tokens.mean()) for own in (True, False)
    )
    return {
        "As given": given,
        "Right is longer": given[right > wrong],
        "Right is shorter": given[right < wrong],
        "Right is padded": table[table.longer == table.right],
        "Wrong are padded": table[table.longer != table.right],
    }


def compare(table: pd.DataFrame) -> pd.DataFrame:
    found = {}
    for name, own in cases(table).items():
        chosen = {rule: own.right[RULES[rule](own).groupby(own.id).idxmax()] for rule in RULES}
        found[f"{name} ({own.id.nunique()})"] = {r: 100 * c.mean() for r, c in chosen.items()}
    return pd.DataFrame(found).round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--scores", type=Path, required=True)
    parser.add_argument("--backbone", default=BackboneParams().name)
    parser.add_argument("--images", type=int, default=40, help="from each set")
    parser.add_argument("--questions", type=int, default=8, help="about each image, at most")
    parser.add_argument("--sentences", action="store_true", help="write `chair` as `Chair.`")
    given = parser.parse_args()
    if not given.scores.exists():
        backbone = load_backbone(pin(given.backbone, None), BackboneParams(), "auto")
        sets = {data: read_questions(data, given.images, given.questions) for data in given.data}
        spell = (lambda text: f"{text.capitalize()}.") if given.sentences else str
        scored = [score(backbone, rows, spell).assign(data=data) for data, rows in sets.items()]
        pd.concat(scored, ignore_index=True).to_parquet(given.scores)
    table = pd.read_parquet(given.scores)
    table["id"] = table.data + table.id
    for data, own in [*table.groupby("data"), ("All sets", table)]:
        print(f"\n{data}\n\n{markdown(compare(own))}")


if __name__ == "__main__":
    main()
