"""LDAM with experience replay. Answers are counted over the task's rows and the memory."""

from cvqa.baselines.er import Er
from cvqa.baselines.ldam import Ldam


class ErLdam(Ldam, Er):
    pass
