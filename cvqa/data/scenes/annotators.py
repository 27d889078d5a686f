"""Ten simulated annotators, who mostly follow a house style and sometimes slip."""

from random import Random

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
    return [_answer(truth, random) for _ in range(ANNOTATORS)]


def _answer(truth: str, random: Random) -> str:
    seen = _MISTAKEN_FOR.get(truth, truth) if random.random() < _CONFUSION_RATE else truth
    house_word, *synonyms = _WORDS.get(seen, (seen,))
    return random.choice(synonyms) if synonyms and random.random() < _SYNONYM_RATE else house_word
