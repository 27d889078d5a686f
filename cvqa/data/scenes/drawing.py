"""Draw a generated scene in the style of its visual domain."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from cvqa.data.scenes.world import COLORS, PLACES, Scene

Point = tuple[float, float]
Rgb = tuple[int, int, int]

_OVERSAMPLING = 3  # Pillow's polygons have jagged edges, so draw large and shrink.
_GRAIN_CELLS = 56


def _ring(corners: int, radii: tuple[float, ...] = (1.0,)) -> list[Point]:
    """Corners around the origin, the first one at the top, with radii that take turns."""
    polar = [(radii[i % len(radii)], math.tau * i / corners) for i in range(corners)]
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in polar]


def _heart() -> list[Point]:
    def height(t: float) -> float:
        return sum(weight * math.cos(k * t) for k, weight in enumerate((13, -5, -2, -1), start=1))

    angles = [math.tau * i / 64 for i in range(64)]
    return [(math.sin(t) ** 3, -height(t) / 16 - 0.12) for t in angles]


def _crescent() -> list[Point]:
    """The unit circle less a circle of radius 0.82 to its right, which meets it at 55 degrees."""
    outer = [math.radians(degrees) for degrees in range(55, 306, 5)]
    inner = [math.radians(degrees) for degrees in range(265, 94, -5)]
    return [(math.cos(t), math.sin(t)) for t in outer] + [
        (0.57 + 0.82 * math.cos(t), 0.82 * math.sin(t)) for t in inner
    ]


def _cross(arm: float = 0.3) -> list[Point]:
    quarter = [(-arm, -1.0), (arm, -1.0), (arm, -arm)]
    half = quarter + [(-y, x) for x, y in quarter]
    return half + [(-x, -y) for x, y in half]


_OUTLINES: dict[str, list[Point]] = {
    "circle": _ring(64, (0.92,)),
    "square": [(-0.78, -0.78), (0.78, -0.78), (0.78, 0.78), (-0.78, 0.78)],
    "triangle": [(0, -0.9), (0.95, 0.75), (-0.95, 0.75)],
    "star": _ring(10, (1.08, 0.45)),
    "heart": _heart(),
    "diamond": _ring(4, (1.08, 0.7)),
    "cross": _cross(),
    "hexagon": _ring(6),
    "crescent": _crescent(),
    "arrow": [(-1, -0.3), (0.1, -0.3), (0.1, -0.8), (1, 0), (0.1, 0.8), (0.1, 0.3), (-1, 0.3)],
}


def _plain(side: int, random: Random) -> Image.Image:
    shade = random.randint(238, 255)
    return Image.new("RGB", (side, side), (shade, shade, shade))


def _night(side: int, random: Random) -> Image.Image:
    image = Image.new("RGB", (side, side), (10, 12, random.randint(18, 40)))
    pen = ImageDraw.Draw(image)
    for _ in range(30):
        pen.circle((side * random.random(), side * random.random()), side / 350, (150, 150, 170))
    return image


def _paper(side: int, random: Random) -> Image.Image:
    image = Image.new("RGB", (side, side), (246, 240, 218))
    pen = ImageDraw.Draw(image)
    spacing = side // random.randint(10, 14)
    for y in range(random.randrange(spacing), side, spacing):
        pen.line([(0, y), (side, y)], (175, 195, 220), max(1, side // 224))
    return image


def _grain(side: int, random: Random) -> Image.Image:
    noise = np.frombuffer(random.randbytes(_GRAIN_CELLS**2), np.uint8).reshape(_GRAIN_CELLS, -1)
    shading = np.linspace(205, 170, _GRAIN_CELLS)[:, None]
    cells = Image.fromarray((shading + noise // 10).astype(np.uint8))
    return cells.resize((side, side), Image.Resampling.BILINEAR).convert("RGB")


@dataclass(frozen=True)
class _Style:
    background: Callable[[int, Random], Image.Image]
    edge: Rgb | None = None
    shadow: Rgb | None = None


_STYLES = {
    "plain": _Style(_plain),
    "night": _Style(_night),
    "paper": _Style(_paper, edge=(45, 40, 40)),
    "grain": _Style(_grain, shadow=(85, 85, 85)),
}


def draw_scene(scene: Scene, size: int, random: Random) -> Image.Image:
    side = size * _OVERSAMPLING
    style = _STYLES[scene.domain]
    image = style.background(side, random)
    pen = ImageDraw.Draw(image)
    for figure in scene.figures:
        points = [(side * x, side * y) for x, y in _pose(figure.shape, figure.place, random)]
        if style.shadow:
            pen.polygon([(x + side / 70, y + side / 70) for x, y in points], style.shadow)
        brightness = random.uniform(0.88, 1.0)
        pen.polygon(points, tuple(round(brightness * value) for value in COLORS[figure.color]))
        if style.edge:
            pen.line(points + points[:2], style.edge, max(1, side // 110), joint="curve")
    return image.reduce(_OVERSAMPLING)


def _pose(shape: str, place: str, random: Random) -> list[Point]:
    """The shape's outline in fractions of the image, a little moved, resized and tilted."""
    left, top = (value + random.uniform(-0.015, 0.015) for value in PLACES[place])
    radius, tilt = random.uniform(0.135, 0.17), random.uniform(-0.14, 0.14)
    cos, sin = radius * math.cos(tilt), radius * math.sin(tilt)
    return [(left + cos * x - sin * y, top + sin * x + cos * y) for x, y in _OUTLINES[shape]]
