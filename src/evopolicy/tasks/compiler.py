"""Compiles a Task into one function that advances up to 64 episodes side by side.

The episodes are the columns of one block, whose rows are known when compiling. That lets LLVM step
several columns at once in vector registers wherever the task's code allows it.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from evopolicy.compiled.kernel import borrowing, kernel_with
from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tasks.task import Task

STREAM, REWARD, ENDED, ACTION = range(4)  # the first rows; observation and state follow the action
RESET, STEP, OBSERVE = range(3)
_SIGNATURE = types.void(types.float64[::1], types.int64, types.int64, types.int64)
_TRIAL_STEPS = 200

# What `_advance` is written in terms of. Each task compiles a copy with its own values.
_OBSERVATION = _STATE = _ROWS = 0
_reset: Any = None
_observe: Any = None
_step: Any = None
_LIBRARIES = ("builtins", "math", "cmath", "_operator", "numpy", "numba")  # whose names Numba knows
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, np.ndarray)


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)


def _library_name(value: Any) -> str | None:
    """As `math.sin`, for what one of the libraries offers under its own name."""
    home = "numpy" if isinstance(value, np.ufunc) else str(getattr(value, "__module__", ""))
    name = str(getattr(value, "__name__", ""))
    offered = home.partition(".")[0] in _LIBRARIES and getattr(sys.modules.get(home), name, None) is value
    return f"{home}.{name}" if offered else None


class Snapshot:
    """Compilable copies of a task's functions and of those they call, with a hash of all that they use.

    Equal snapshots compile to equal code. Unless it is `complete`, that holds only within this process.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._hash, self.complete = task.name, hashlib.sha256(), True
        self._copied: dict[FunctionType, FunctionType | None] = {}
        self.functions = {name: self._copy(getattr(task, name)) for name in ("reset", "observe", "step")}
        self.copies = [copy for copy in self._copied.values() if copy]
        self.digest = self._hash.hexdigest()[:20]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def _copy(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        value = getattr(value, "py_func", value)
        if isinstance(value, ModuleType):
            return self._copy_module(value, names)
        if type(value) in _CONSTANTS or isinstance(value, np.generic):
            self._hash.update(pickle.dumps(value))
        elif isinstance(value, tuple):
            self._note("tuple", len(value), getattr(value, "_fields", None))
            for item in value:
                self._copy(item, names)
        elif name := _library_name(value):
            self._note(name)
        elif isinstance(value, FunctionType):
            return self._copy_function(value)
        else:  # such as an Enum or a `@vectorize` function, which may hide anything
            self._note("object", id(value))
            self.complete = False
        return value

    def _copy_module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        if module.__name__ in ("random", "numpy.random") or (module is np and "random" in names):
            raise InputError(
                f"The task {self._task!r} draws from `random`, so its episodes could not be repeated. "
                "Use uniform(rng, low, high), below(rng, count) or chance(rng, probability)."
            )
        self._note(module.__name__)
        if module.__name__.partition(".")[0] in _LIBRARIES:
            return module
        used = ModuleType(module.__name__)
        vars(used).update(self._used(vars(module), names, nested=True))
        return used

    def _used(self, scope: dict[str, Any], names: tuple[str, ...], nested: bool = False) -> dict[str, Any]:
        used = {}
        for name in dict.fromkeys(name for name in names if name in scope):
            self._note(name)
            # Each step into a module uses up a name, so that modules that import each other come to an end.
            remaining = tuple(other for other in names if not nested or other != name)
            used[name] = self._copy(scope[name], remaining)
        return used

    def _copy_function(self, function: FunctionType) -> FunctionType:
        if function in self._copied:
            if (finished := self._copied[function]) is None:
                raise InputError(f"{function.__name__} of the task {self._task!r} calls itself. Use a loop.")
            self._note("function", list(self._copied).index(function))
            return finished
        self._copied[function] = None
        names: tuple[str, ...] = ()
        for code in _code_within(function.__code__):
            constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
            self._note(code.co_code, constants, code.co_names, code.co_varnames, code.co_argcount)
            names += code.co_names
        self._copy((function.__defaults__, *(function.__kwdefaults__ or {}).items()), names)
        # Cached code imports its functions' module, and a user's file may be gone or renamed by then.
        scope = function.__globals__ | self._used(function.__globals__, names) | {"__name__": __name__}
        cells = tuple(CellType(self._copy(cell.cell_contents, names)) for cell in function.__closure__ or ())
        copied = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        self._copied[function] = copied
        return copied


@intrinsic  # type: ignore[untyped-decorator]
def _column(typing: Any, block: Any, lane: Any, first: Any, end: Any) -> Any:
    """`block.reshape(-1, LANES)[first:end, lane]` without the checks that would stop vectorisation."""
    view = types.Array(types.float64, 1, "A")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(block)(context, builder, values[0])
        lane, first, end = values[1:]
        start = builder.gep(whole.data, [builder.add(builder.mul(first, first.type(LANES)), lane)])
        column = context.make_array(view)(context, builder)
        shape, strides = [builder.sub(end, first)], [lane.type(8 * LANES)]
        context.populate_array(column, data=start, shape=shape, strides=strides, itemsize=8, meminfo=None)
        return column._getvalue()

    return view(block, types.intp, types.intp, types.intp), generate


def _advance(block: Array, first: int, end: int, mode: int) -> None:
    if mode == RESET:
        for lane in range(first, end):
            for row in range(REWARD, _ROWS):
                block[row * LANES + lane] = 0.0
            _reset(_column(block, lane, _STATE, _ROWS), _column(block, lane, STREAM, REWARD))
    elif mode == STEP:
        for lane in range(end):
            head, action = _column(block, lane, 0, ACTION), _column(block, lane, ACTION, _OBSERVATION)
            if head[ENDED] == 0.0:
                head[REWARD], head[ENDED] = _step(_column(block, lane, _STATE, _ROWS), action, head)
    for lane in range(first, end):
        _observe(_column(block, lane, _STATE, _ROWS), _column(block, lane, _OBSERVATION, _STATE))


@dataclass(frozen=True)
class Physics:
    """`advance(block, first, end, mode)` resets or steps those lanes, then observes them.

    A STEP starts at lane 0 and skips the lanes whose ENDED is set.
    """

    advance: Callable[[Array, int, int, int], None]
    pointer: Any  # `advance`, as an argument for cached kernels
    observation_row: int
    state_row: int
    rows: int

    def new_block(self) -> Array:
        """(rows, LANES), on a cache line."""
        padded = np.zeros(self.rows * LANES + 8)
        skip = -padded.ctypes.data % 64 // 8
        return padded[skip : skip + self.rows * LANES].reshape(self.rows, LANES)


def compile_task(task: Task) -> Physics:
    """As its functions stand now: in a notebook, a global that they use may have changed since last time."""
    return _compile(task, Snapshot(task))


@lru_cache(maxsize=32)
def _compile(task: Task, snapshot: Snapshot) -> Physics:
    observation = ACTION + int(np.prod(task.actions.shape or ()))
    state = observation + task.observations.shape[0]
    rows = {"_OBSERVATION": observation, "_STATE": state, "_ROWS": state + task.state}
    for function in snapshot.copies:
        borrowing(function)
    functions = {f"_{name}": function for name, function in snapshot.functions.items()}
    advance = FunctionType(_advance.__code__, globals() | rows | functions)
    # Numba names its cache file after the function, so a changed task never meets stale code.
    advance.__qualname__ = "_".join(map(str, ["task", snapshot.digest, *rows.values()]))
    compiled: Any = kernel_with(_nrt=False, cache=snapshot.complete)(advance)
    _try_uncompiled(task)
    try:
        compiled.compile(_SIGNATURE)
    except NumbaError as error:
        raise InputError(
            f"The task {task.name!r} does not compile. Its functions may use numbers, tuples, `math` and "
            f"constant arrays, but create no array, list or dict. Numba says:\n{error}"
        ) from error
    pointer = types.CompileResultWAP(compiled.overloads[_SIGNATURE.args])
    return Physics(compiled, pointer, observation, state, state + task.state)


def _try_uncompiled(task: Task) -> None:
    """Play a few steps in Python, which unlike compiled code notices an index out of bounds."""
    state, rng, observation = np.zeros(task.state), np.zeros(1), np.full(task.observations.shape, np.nan)
    task.actions.seed(0)
    try:
        task.reset(state, rng)
        for _ in range(min(task.steps, _TRIAL_STEPS)):
            task.observe(state, observation)
            _, ended = task.step(state, np.ravel(task.actions.sample()).astype(np.float64), rng)
            if ended:
                break
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"A trial of the task {task.name!r} failed: {cause}") from error
    if np.isnan(observation).any():
        unset = np.flatnonzero(np.isnan(observation))[0]
        raise InputError(f"`observe` of the task {task.name!r} leaves observation[{unset}] unset or NaN.")
