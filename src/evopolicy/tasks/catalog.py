"""What a TASK argument names: a compiled task, a Gymnasium or JAX environment, or a fitness function."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.runs.user_code import CodeReference, load_code, users_place
from evopolicy.tasks.builtin import NAMES, builtin_task
from evopolicy.tasks.coding import Coding, Space
from evopolicy.tasks.environment import Environment, OutsideEnvironment, TaskEnvironment, VectorEnvironment
from evopolicy.tasks.task import Exam, Task
from evopolicy.tasks.vector import FirstOfVector, GivenVector

if TYPE_CHECKING:  # JAX is slow to import
    from evopolicy.tasks.jax_task import JaxTask

DEFAULT_STEPS = 10_000  # for an environment that states no limit
JAX_EPISODES = 8  # an evaluation. One alone would cost less than breeding the network does
MOST_UNITS = 100_000  # inputs or outputs


class TaskFacts(TypedDict):
    """What a run's summary says of its task."""

    task: str
    code: dict[str, str | None] | None
    task_in_memory: NotRequired[bool]
    step_limit: NotRequired[int | None]


@dataclass(frozen=True)
class OpenedTask:
    """Any kind of task, ready to be played. It has `make` or `function`."""

    name: str
    observations: gymnasium.Space[Any]
    actions: gymnasium.Space[Any]
    make: Callable[[], Environment] | None = None
    compiled: Task | None = None  # what `make` wraps, if it is compiled
    traced: "JaxTask | None" = None  # or if it is written in JAX
    vector: Callable[[], VectorEnvironment] | None = None  # if it plays many episodes in step by itself
    copies: int = 1  # of each episode that `make` plays, in a vector environment
    function: Callable[[Any], Any] | None = None  # policy -> fitness
    steps: int = 1
    target: float | None = None
    episodes: int = 1
    confirmations: int = 100
    memory: bool | None = None
    normalise: bool = False
    exams: tuple[Exam, ...] = ()
    code: CodeReference | None = None
    reopen: Callable[[], OpenedTask] | None = field(default=None, repr=False)  # in another process
    portable: bool = True  # whether that gives the same task
    # As it was asked for, which a run keeps so that `rules` plays the same task:
    steps_given: int | None = None
    in_memory: bool = False  # an object, which its name may not describe

    @property
    def facts(self) -> TaskFacts:
        return {
            "task": self.name,
            "code": self.code.model_dump() if self.code else None,
            "task_in_memory": self.in_memory,
            "step_limit": self.steps_given,
        }

    @property
    def goal(self) -> str:
        return self.name if self.target is None else f"{self.name} to a fitness of {self.target:,.6g}"

    def check_spaces(self, coding: Coding) -> None:
        """Refuse a task, given again, that the policies with this coding cannot play."""
        widths = [Space.of(space).width for space in (self.observations, self.actions)]
        if widths != [coding.observations.width, coding.actions.width]:
            raise InputError(
                f"{self.name} no longer has the run's observations and actions. Start a new run."
            )

    def blamed(self) -> AbstractContextManager[None]:
        return blamed(self.name)


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Report a failure of the user's code as bad input, with the line where it happened."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = reversed(traceback.extract_tb(error.__traceback__)[2:])  # below the `with` itself
        stack = [(frame.filename, frame.lineno, frame.name) for frame in frames]
        place = f" {users_place(stack)}" if stack else ""
        raise InputError(f"{name} failed{place}: {type(error).__name__}: {error}") from error


def open_task(
    task: Any,
    *,
    target: float | None = None,
    steps: int | None = None,
    inputs: int | None = None,
    outputs: int | None = None,
) -> OpenedTask:
    """Open a name, a Task, an environment, a function that makes one, or a fitness function.

    Only a fitness function has `inputs` and `outputs`. `target` and `steps` replace the task's own.
    """
    check_range("--target", target, -1e300, 1e300)
    check_range("--steps", steps, 1, 10**9)
    found, name, code = _look_up(task.strip()) if isinstance(task, str) else (task, _name_of(task), None)
    if inputs is not None or outputs is not None:
        opened = _open_function(name, found, inputs, outputs, target)
    elif isinstance(found, Task):
        opened = _open_compiled(name, found, target, steps)
    else:
        opened = _open_environment(name, found, target, steps)
    # Another process reads a file again, but is handed the rest: it may be registered only here.
    source = task if code else found
    return replace(
        opened,
        code=code,
        reopen=partial(open_task, source, target=target, steps=steps, inputs=inputs, outputs=outputs),
        # Box2D's and MuJoCo's environments are pickled as their arguments, without what was set afterwards.
        portable=not isinstance(getattr(source, "unwrapped", None), EzPickle),
        steps_given=steps,
        in_memory=not isinstance(task, str),
    )


def _name_of(task: Any) -> str:
    task = task[0] if isinstance(task, tuple) and task else task
    if isinstance(task, gymnasium.Env | VectorEnv) and task.spec:
        return f"gym:{task.spec.id}"
    return task.name if isinstance(task, Task) else getattr(task, "__name__", type(task).__name__)


def _look_up(name: str) -> tuple[Any, str, CodeReference | None]:
    if name.startswith("gym:"):
        try:
            environment = gymnasium.make(name.removeprefix("gym:"), disable_env_checker=True)
        except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
            raise InputError(f"Gymnasium cannot make {name.removeprefix('gym:')!r}: {error}") from error
        environment.close()
        return environment.spec, name, None
    if name.startswith("gymnax:"):
        return _make_gymnax(name.removeprefix("gymnax:")), name, None
    if ".py" in name:
        found, code = load_code(name)
        return found, code.name, code
    if name.casefold() in NAMES:
        return builtin_task(name.casefold()), name.casefold(), None
    if name in gymnasium.registry:
        raise InputError(f"Write a Gymnasium environment as gym:{name}.")
    raise unknown("task", name, (*NAMES, "gym:ID", "gymnax:ID", "file.py:NAME"))


def _make_gymnax(name: str) -> Any:
    try:
        import gymnax
    except ImportError as error:
        raise InputError(
            f"gymnax:{name} needs the extra: pip install 'evopolicy[gymnax]'. {error}"
        ) from error
    if name not in gymnax.registered_envs:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    try:
        return gymnax.make(name)
    except Exception as error:
        raise InputError(f"gymnax cannot make {name!r}: {error}") from error


def _open_compiled(name: str, task: Task, target: float | None, steps: int | None) -> OpenedTask:
    target = task.target if target is None else target
    if steps is None and task.survival and target is not None:
        steps = max(1, int(np.ceil(min(target, 10**9))))
    steps = steps or task.steps
    # A lower target asks for less than the task's own standard, so its exams are then only reported.
    standard = target is not None and (task.target is None or target >= task.target)
    exams = tuple(exam if standard else replace(exam, needed=0) for exam in task.exams)
    return OpenedTask(
        name,
        task.observations,
        task.actions,
        make=partial(TaskEnvironment, task, steps),
        compiled=task,
        steps=steps,
        target=target,
        episodes=task.episodes,
        confirmations=task.confirmations,
        memory=task.memory,
        normalise=task.normalise,
        exams=exams,
    )


def _open_environment(name: str, source: Any, target: float | None, steps: int | None) -> OpenedTask:
    first = _environment_of(source, name)
    borrowed = first is source
    if not isinstance(first, gymnasium.Env | VectorEnv):
        return _open_jax(name, first, target, steps)

    def outside(made: Any) -> OutsideEnvironment:
        if isinstance(made, VectorEnv):  # it closes itself, if it is not borrowed
            return OutsideEnvironment(FirstOfVector(GivenVector(made, borrowed), source), False, False)
        return OutsideEnvironment(made, borrowed, unlimited=steps is not None)

    with closing(outside(first)) as environment:
        spec, spaces = environment.spec, (environment.observation_space, environment.action_space)
    own_limit = (spec and spec.max_episode_steps) or environment.limit
    opened = OpenedTask(
        name,
        *spaces,
        make=lambda: outside(_environment_of(source, name)),
        steps=steps or own_limit or DEFAULT_STEPS,
        target=spec.reward_threshold if target is None and spec else target,
        normalise=True,
    )
    if not isinstance(first, VectorEnv):
        return opened
    if own_limit and opened.steps > own_limit:
        raise InputError(
            f"--steps cannot lengthen the episodes of a vector environment, which {name} ends after "
            f"{own_limit:,}. Make it with a larger max_episode_steps."
        )
    vector = lambda: GivenVector(_environment_of(source, name), borrowed)  # noqa: E731
    return replace(opened, vector=vector, copies=first.num_envs)


def _open_jax(name: str, given: Any, target: float | None, steps: int | None) -> OpenedTask:
    from evopolicy.tasks.jax_task import JaxEnvironment, JaxTask, JaxVector

    with blamed(name):
        task = JaxTask(given, steps)
    # gymnax states no targets, but its ports of Gymnasium's tasks keep their names.
    if target is None and name.startswith("gymnax:") and (spec := gymnasium.registry.get(name.split(":")[1])):
        target = spec.reward_threshold
    return OpenedTask(
        name,
        task.observation_space,
        task.action_space,
        make=partial(JaxEnvironment, task),
        traced=task,
        vector=partial(JaxVector, task),
        steps=steps or task.limit or DEFAULT_STEPS,
        target=target,
        episodes=JAX_EPISODES,
        normalise=True,
    )


def _environment_of(source: Any, name: str) -> Any:
    """A Gymnasium environment or a vector of them; or a JAX environment, alone or with its parameters."""
    if isinstance(source, gymnasium.envs.registration.EnvSpec):
        return gymnasium.make(source)
    if callable(source):
        if _takes(source, 1) and not _takes(source, 0):
            raise InputError(f"If {name} is a fitness function, give the network's --inputs and --outputs.")
        try:
            source = source()
        except (Exception, SystemExit) as error:
            raise InputError(f"Calling {name} failed: {type(error).__name__}: {error}") from error
    is_jax = hasattr(source, "default_params") or (isinstance(source, tuple) and len(source) == 2)
    if not (isinstance(source, gymnasium.Env | VectorEnv) or is_jax):
        raise InputError(
            f"{name} gives a {type(source).__name__}, but must be a Task, a Gymnasium environment or a vector "
            "of them, a JAX environment with `default_params`, a function that makes one, or a fitness function."
        )
    return source


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function, annotation_format=Format.STRING).bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def _open_function(
    name: str, function: Any, inputs: int | None, outputs: int | None, target: float | None
) -> OpenedTask:
    if not (callable(function) and _takes(function, 1)):
        raise InputError(f"--inputs and --outputs are only for a fitness function, and {name} is none.")
    if inputs is None or outputs is None:
        raise InputError("A fitness function needs both --inputs and --outputs.")
    check_range("--inputs", inputs, 1, MOST_UNITS)
    check_range("--outputs", outputs, 1, MOST_UNITS)
    seen, done = (Box(-np.inf, np.inf, (size,)) for size in (inputs, outputs))
    return OpenedTask(name, seen, done, function=function, target=target, confirmations=10, memory=False)
