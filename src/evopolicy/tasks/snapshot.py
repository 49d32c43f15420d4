"""Compilable copies of a task's functions and of those they call, with a hash of all that they use."""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from evopolicy.errors import InputError
from evopolicy.tasks.task import Task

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
    """Equal snapshots compile to equal code. Unless it is `complete`, that holds only within this process."""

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
            used[name] = self._copy(scope[name], tuple(own for own in names if not nested or own != name))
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
        used = self._used(function.__globals__, names) | {"__name__": __name__}
        cells = tuple(CellType(self._copy(cell.cell_contents, names)) for cell in function.__closure__ or ())
        copied = FunctionType(
            function.__code__, function.__globals__ | used, None, function.__defaults__, cells
        )
        self._copied[function] = copied
        return copied
