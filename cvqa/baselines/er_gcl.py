"""GCL with experience replay. Answers are counted over the task's rows and the memory."""

from cvqa.baselines.er import Er
from cvqa.baselines.gcl import Gcl


class ErGcl(Gcl, Er):
    pass
