"""What a generated scene holds: a few coloured shapes, in one of several visual domains."""

from dataclasses import dataclass
from random import Random

# Both lists run from common to rare.
SHAPES = (
    "circle", "square", "triangle", "star", "heart", "diamond", "cross", "hexagon", "crescent",
    "arrow",
)  # fmt: skip
COLORS = {
    "red": (220, 35, 35),
    "blue": (30, 75, 220),
    "green": (35, 160, 55),
    "yellow": (248, 215, 20),
    "purple": (135, 50, 190),
    "orange": (250, 130, 20),
    "pink": (250, 140, 195),
    "brown": (130, 80, 35),
    "turquoise": (45, 215, 215),
    "gray": (135, 135, 135),
}
# The centre of each place, as (x, y) in fractions of the image.
PLACES = {
    "top left": (0.22, 0.22),
    "top right": (0.78, 0.22),
    "middle": (0.5, 0.5),
    "bottom left": (0.22, 0.78),
    "bottom right": (0.78, 0.78),
}
DOMAINS = ("plain", "night", "paper", "grain")

_FIGURE_COUNT_WEIGHTS = {1: 5, 2: 8, 3: 5, 4: 2, 5: 1}
_REPEAT_RATE = 0.25  # Without repeats, nearly every count of a shape or colour would be 0 or 1.


@dataclass(frozen=True)
class Figure:
    shape: str
    color: str
    place: str


@dataclass(frozen=True)
class Scene:
    figures: tuple[Figure, ...]
    domain: str


def sample_scene(random: Random) -> Scene:
    [count] = random.choices(list(_FIGURE_COUNT_WEIGHTS), list(_FIGURE_COUNT_WEIGHTS.values()))
    figures: list[Figure] = []
    for place in random.sample(list(PLACES), count):
        shape, color = sample_shape(random), sample_color(random)
        if figures and random.random() < _REPEAT_RATE:
            shape = figures[-1].shape
        if figures and random.random() < _REPEAT_RATE:
            color = figures[-1].color
        figures.append(Figure(shape, color, place))
    return Scene(tuple(figures), random.choice(DOMAINS))


def sample_shape(random: Random) -> str:
    return _long_tailed(SHAPES, random)


def sample_color(random: Random) -> str:
    return _long_tailed(tuple(COLORS), random)


def _long_tailed(names: tuple[str, ...], random: Random) -> str:
    return random.choices(names, [1 / (rank + 1.5) for rank in range(len(names))])[0]
