"""Compiles a Task into one function that advances up to 64 episodes side by side.

The episodes are the columns of one block, whose rows are known when compiling. That lets LLVM step
several columns at once in vector registers wherever the task's code allows it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from evopolicy.compiled.kernel import borrowing, kernel_with
from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.runs.record import Array
from evopolicy.tasks.snapshot import Snapshot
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


def _column_of(typing: Any, block: Any, lane: Any, first: Any, end: Any) -> Any:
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


_column = intrinsic(_column_of)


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
    observation = ACTION + task.action_size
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
        raise InputError(
            f"A trial of the task {task.name!r} failed: {type(error).__name__}: {error}"
        ) from error
    if np.isnan(observation).any():
        unset = np.flatnonzero(np.isnan(observation))[0]
        raise InputError(f"`observe` of the task {task.name!r} leaves observation[{unset}] unset or NaN.")
