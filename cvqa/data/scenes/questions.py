"""Questions about a generated scene. As in real streams, the tasks overlap at their borders."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from cvqa.data.scenes.world import Figure, Scene, sample_color, sample_shape

TASKS = ("exist", "color", "shape", "count", "position")

_NEIGHBOURS = {
    "exist": ("count", "shape"),
    "color": ("shape", "exist"),
    "shape": ("color", "position"),
    "count": ("exist", "color"),
    "position": ("exist", "shape"),
}
_MISFILED_RATE = 0.2
_YES_NO_RATE = 0.2

_Asked = tuple[str, str]  # A question's text, and its true answer in everyday words.


@dataclass(frozen=True)
class SceneQuestion:
    text: str
    truth: str
    task: str


def ask_questions(scene: Scene, count: int, random: Random) -> list[SceneQuestion]:
    """Distinct questions: one for each task, then more, some filed under a neighbouring task.

    The first round is never misfiled, so any set of images has questions in every task.
    """
    first_round = random.sample(TASKS, len(TASKS))
    questions: dict[str, SceneQuestion] = {}
    while len(questions) < count:
        if len(questions) < len(TASKS):
            kind = task = first_round[len(questions)]
        else:
            kind = random.choice(TASKS)
            task = random.choice(_NEIGHBOURS[kind]) if random.random() < _MISFILED_RATE else kind
        text, truth = _ASKERS[kind](scene, random)
        questions.setdefault(text, SceneQuestion(text, truth, task))
    return list(questions.values())


def _ask_exist(scene: Scene, random: Random) -> _Asked:
    name, count = _pick_group(scene, random, from_scene=random.random() < 0.35)
    one = _with_article(name)
    wordings = (
        f"Is there {one}?",
        f"Can you see {one} in the picture?",
        f"Does the image contain {one}?",
        f"Are there any {_plural(name)}?",
    )
    return random.choice(wordings), _yes_no(count > 0)


def _ask_color(scene: Scene, random: Random) -> _Asked:
    figure = random.choice(scene.figures)
    name = _refer_to(figure, scene, random, hide="color")
    if random.random() < _YES_NO_RATE:
        color = figure.color if random.random() < 0.4 else sample_color(random)
        return f"Is {name} {color}?", _yes_no(color == figure.color)
    wordings = (
        f"What color is {name}?",
        f"What is the color of {name}?",
        f"How is {name} colored?",
    )
    return random.choice(wordings), figure.color


def _ask_shape(scene: Scene, random: Random) -> _Asked:
    figure = random.choice(scene.figures)
    name = _refer_to(figure, scene, random, hide="shape")
    if random.random() < _YES_NO_RATE:
        shape = figure.shape if random.random() < 0.4 else sample_shape(random)
        return f"Is {name} {_with_article(shape)}?", _yes_no(shape == figure.shape)
    wordings = (f"What shape is {name}?", f"What is the shape of {name}?", f"What is {name}?")
    return random.choice(wordings), figure.shape


def _ask_count(scene: Scene, random: Random) -> _Asked:
    name, count = "object", len(scene.figures)
    if random.random() < 0.65:
        name, count = _pick_group(scene, random, from_scene=random.random() < 0.75)
    if random.random() < _YES_NO_RATE / 2:
        return f"Is there more than one {name}?", _yes_no(count > 1)
    many = _plural(name)
    wordings = (
        f"How many {many} are there?",
        f"How many {many} can you see?",
        f"What is the number of {many}?",
    )
    return random.choice(wordings), str(count)


def _ask_position(scene: Scene, random: Random) -> _Asked:
    figure = random.choice(scene.figures)
    name = _refer_to(figure, scene, random, hide="place")
    if name is None:
        place = random.choice(("top", "bottom", "middle"))
        found = any(other.place.startswith(place) for other in scene.figures)
        return f"Is there anything at the {place}?", _yes_no(found)
    if figure.place == "middle" or random.random() < 0.3:
        wordings = (f"Where is {name}?", f"In which part of the picture is {name}?")
        return random.choice(wordings), figure.place
    height, side = figure.place.split()
    if random.random() < _YES_NO_RATE:
        guess = random.choice(("left", "right"))
        return f"Is {name} on the {guess}?", _yes_no(guess == side)
    return random.choice(
        (
            (f"Which side is {name} on?", side),
            (f"Is {name} on the left or the right?", side),
            (f"Is {name} at the top or the bottom?", height),
            (f"How high in the picture is {name}?", height),
        )
    )


_ASKERS: dict[str, Callable[[Scene, Random], _Asked]] = {
    "exist": _ask_exist,
    "color": _ask_color,
    "shape": _ask_shape,
    "count": _ask_count,
    "position": _ask_position,
}


def _group_names(shape: str, color: str) -> tuple[str, str, str]:
    return shape, f"{color} object", f"{color} {shape}"


def _count(scene: Scene, name: str) -> int:
    return sum(name in _group_names(figure.shape, figure.color) for figure in scene.figures)


def _pick_group(scene: Scene, random: Random, from_scene: bool) -> tuple[str, int]:
    """A name such as `star`, `red object` or `red star`, and how many figures go by it."""
    if from_scene:
        figure = random.choice(scene.figures)
        name = random.choice(_group_names(figure.shape, figure.color))
    else:
        name = random.choice(_group_names(sample_shape(random), sample_color(random)))
    return name, _count(scene, name)


def _refer_to(figure: Figure, scene: Scene, random: Random, hide: str) -> str | None:
    """A phrase that fits this figure alone and does not give the hidden attribute away.

    Every figure has a place of its own, so only hiding the place can leave no such phrase.
    """
    by_shape, by_color, by_both = _group_names(figure.shape, figure.color)
    allowed = {"color": [by_shape], "shape": [by_color], "place": [by_shape, by_color, by_both]}
    names = [name for name in allowed[hide] if _count(scene, name) == 1]
    if len(scene.figures) == 1:
        names.append("object")
    if names:
        return f"the {random.choice(names)}"
    return None if hide == "place" else f"the object in the {figure.place}"


def _with_article(name: str) -> str:
    return f"an {name}" if name[0] in "aeiou" else f"a {name}"


def _plural(name: str) -> str:
    return f"{name}es" if name.endswith("s") else f"{name}s"


def _yes_no(holds: bool) -> str:
    return "yes" if holds else "no"
