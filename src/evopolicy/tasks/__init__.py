"""Control tasks: the interface to write one, the built-in ones, and Gymnasium environments."""

from evopolicy.compiled.splitmix import below, chance, uniform
from evopolicy.tasks.task import Exam, Task

__all__ = ["Exam", "Task", "below", "chance", "uniform"]
