"""Continual visual question answering with confidence that can be trusted.

import cvqa
model = cvqa.load("data/model")
print(model.ask("photo.jpg", "What is on the table?"))
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cvqa.core.errors import CvqaError

__all__ = ["Alternative", "Answer", "ChoiceAnswer", "CvqaError", "Model", "Run", "load", "open_run"]

if TYPE_CHECKING:
    from cvqa.pipeline.run import Run, open_run
    from cvqa.serving.answer import Alternative, Answer, ChoiceAnswer
    from cvqa.serving.model import Model, load

    __version__: str
else:
    # Every stage and command imports this package, and few of them need a saved model.
    _MODULES = {
        **dict.fromkeys(("Alternative", "Answer", "ChoiceAnswer"), "serving.answer"),
        **dict.fromkeys(("Model", "load"), "serving.model"),
        **dict.fromkeys(("Run", "open_run"), "pipeline.run"),
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("cvqa")
        if name not in _MODULES:
            raise AttributeError(f"module 'cvqa' has no attribute {name!r}")
        return getattr(import_module(f"cvqa.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "__version__"})
