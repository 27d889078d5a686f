"""`stream.scoring`: the names of the rules, apart from the rules so that they load at once."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

RuleName = Literal["plain", "any", "exact", "relaxed", "anls", "official", "legacy", "normalized"]
RuleChoice = Literal["auto", RuleName]


def _known_rules(value: object) -> object:
    """One clear message, where the union below would give one for each of its members."""
    choices = get_args(RuleChoice)
    for name in value.values() if isinstance(value, dict) else [value]:
        if name not in choices:
            raise ValueError(f"{name!r} is not a scoring rule. Choose from {', '.join(choices)}")
    # YAML reads the task id 2024 as a number.
    return {str(task): name for task, name in value.items()} if isinstance(value, dict) else value


Scoring = Annotated[RuleChoice | dict[str, RuleChoice], BeforeValidator(_known_rules)]
SCORING_HELP = "auto, plain, any, exact, relaxed, anls or official; or by task: {charts: relaxed}"


def task_choice(scoring: Scoring, task: str) -> RuleChoice:
    return scoring.get(task, "auto") if isinstance(scoring, dict) else scoring


def unknown_task(scoring: Scoring, tasks: list[str]) -> str | None:
    """A message, if `scoring` names a task that is not among `tasks`."""
    if isinstance(scoring, dict) and (unknown := scoring.keys() - tasks):
        return f"scoring names {min(unknown)!r}, but the tasks are {', '.join(tasks)}"
    return None
