"""Experts with no neural network. Tests copy this file into a project, as a user would add it."""

import csv
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from cvqa.extend import Expert, Opinion


@dataclass
class Counting(Expert):
    """Gives the answers that training gave to the same question, or none to a new question."""

    doubt: float = 0.5

    def key(self, question):
        return question.text

    def train(self, task, folder):
        rows = task.rows("train")
        keys = map(self.key, task.questions(rows))
        with (folder / "seen.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                (key, task.references[row][0]) for key, row in zip(keys, rows, strict=True)
            )
        return {"rows": len(rows)}

    def load(self, folder):
        self.seen = {}
        with (folder / "seen.csv").open(newline="", encoding="utf-8") as file:
            for key, answer in csv.reader(file):
                self.seen.setdefault(key, Counter())[answer] += 1

    def answer(self, questions):
        counts = [self.seen.get(self.key(question), Counter()) for question in questions]
        return Opinion.of_lists(
            [
                [(text, math.log(n / (own.total() + self.doubt))) for text, n in own.items()]
                for own in counts
            ]
        )


class Looking(Counting):
    """Goes by the image's strongest colour."""

    def key(self, question):
        return "rgb"[np.asarray(question.open_image()).sum(axis=(0, 1)).argmax()]
