"""Programs as Python. Names and labels appear only as the `repr` of a string."""

import ast
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import count
from pprint import pformat
from textwrap import indent
from typing import Any

from evopolicy.exports import program as ops
from evopolicy.exports.program import LoopBlock, Output, SearchBlock, Value, in_order
from evopolicy.exports.readers import instructions
from evopolicy.exports.table_program import TableProgram
from evopolicy.exports.task_program import TaskProgram

_TABLE_HEAD = '''"""Policy {policy}, exported by evopolicy. It needs only Python's standard library.

{standing}

prescribe(row) -> the actions by name, for a dict with the context columns; None where infeasible
decide(row)    -> those actions, and the status: "policy", "fallback" or "infeasible"
"""
'''
_TABLE_TAIL = """
def decide(row: Mapping[Any, Any]) -> tuple[dict[str, Any], str]:
{body}
    return {{{actions}}}, {status}


def prescribe(row: Mapping[Any, Any]) -> dict[str, Any]:
    return decide(row)[0]
"""
_TASK_HEAD = '''"""Policy {policy}, exported by evopolicy. It needs only NumPy.

act(observation, state) -> the action and the next state; an episode starts from INITIAL_STATE
Policy()                -> the same as an object, with reset() and act(observation)

Where the task gives an action mask in its info, pass that as `mask`.
"""
'''
_TASK_TAIL = """
def act(
    observation: Any, state: Sequence[float] = INITIAL_STATE, mask: Any = None
) -> tuple[Any, tuple[float, ...]]:
    feature = features_of(OBSERVATIONS, observation) + allowed_by(mask, observation, OPTIONS)
{body}
    return member_of(ACTIONS, iter({numbers})), {state}


class Policy:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.state = INITIAL_STATE

    def act(self, observation: Any, mask: Any = None) -> Any:
        action, self.state = act(observation, self.state, mask)
        return action
"""


def table_as_python(program: TableProgram, policy: str, standing: str = "") -> bytes:
    writer = _PythonWriter([output.value for output in program.outputs])
    *actions, status = program.outputs
    spelt = ", ".join(f"{action.name!r}: {_spelt(action, writer)}" for action in actions)
    tail = _TABLE_TAIL.format(body=writer.body, actions=spelt, status=_spelt(status, writer))
    columns = {name: instructions(reading) for name, reading in program.readings.items()}
    head = _TABLE_HEAD.format(policy=policy, standing=standing.replace("\\", "\\\\").replace('"', '\\"'))
    return _module(head, ["arithmetic", "cells"], {"COLUMNS": columns} | writer.tables, tail)


def _spelt(output: Output, writer: _PythonWriter) -> str:
    value = writer.text[output.value]
    if output.labels:
        return f"{(*output.labels, None)!r}[int({value})]"
    return f"None if math.isnan({value}) else {'int' if output.whole else 'float'}({value})"


def _module(head: str, copied: Iterable[str], constants: dict[str, Any], tail: str) -> bytes:
    """One file: a docstring, this package's `copied` modules with their imports first, data, and the rest."""
    imports: set[str] = set()
    parts = []
    for name in copied:
        source = files(__package__).joinpath(f"{name}.py").read_text("utf-8")
        statements = [s for s in ast.parse(source).body if isinstance(s, ast.Import | ast.ImportFrom)]
        imports.update(map(ast.unparse, statements))
        parts.append("\n".join(source.splitlines()[statements[-1].end_lineno :]).strip() + "\n")
    data = "".join(
        f"{name} = {pformat(value, width=110, compact=True, sort_dicts=False)}\n"
        for name, value in constants.items()
    )
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return "\n\n".join([head + "\n" + "\n".join(ordered) + "\n", *parts, data + "\n" + tail]).encode()


class _PythonWriter:
    """`body` is a function's statements, after which `text` has an expression for each root."""

    def __init__(self, roots: Sequence[Value]) -> None:
        self.text: dict[Value, str] = {}
        self.tables: dict[str, Any] = {}
        self._named, self._numbers = ops.values_to_name(roots), count(1)
        self.body = indent("\n".join(self._statements(roots)), "    ")

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def _table(self, content: Any) -> str:
        name = f"_TABLE_{len(self.tables) + 1}"
        self.tables[name] = content
        return name

    def listed(self, values: Iterable[Value]) -> str:
        return "(" + "".join(f"{self.text[value]}, " for value in values).rstrip() + ")"

    def _statements(self, roots: Iterable[Value]) -> list[str]:
        lines = []
        for value in in_order(roots, self.text):
            if value.operation in ("search", "loop"):
                self.text[value] = name = self._name()
                lines += (self._search if value.operation == "search" else self._loop)(name, value.detail)
                continue
            self.text[value] = self._expression(value)
            if value in self._named or value.operation == "layer":
                lines.append(f"{(name := self._name())} = {self.text[value]}")
                self.text[value] = name
        return lines

    def _expression(self, value: Value) -> str:
        arguments, detail = [self.text[argument] for argument in value.arguments], value.detail
        match value.operation:
            case "constant":
                return repr(detail)
            case "column":
                return f"read_cell(row, {detail!r}, COLUMNS[{detail!r}])"
            case "feature" | "state":
                return f"{value.operation}[{detail}]"
            case "item":
                return f"{arguments[0]}[{detail}]"
            case "lookup":
                return f"{self._table(detail)}[int({arguments[0]})]"
            case "where":
                return "({1} if {0} else {2})".format(*arguments)
            case "lot":
                return "draw_lot()"
            case "position":
                positions = self._table({key: position for position, key in enumerate(detail)})
                return f"{positions}.get({arguments[0]}, {len(detail)})"
            case "among":
                return f"({arguments[0]} in {detail!r})"
            case "like":
                return f"bool(re.fullmatch({ops.like_as_regex(detail)!r}, {arguments[0]}))"
            case "layer":
                weights, precision = detail
                starts, inputs = value.arguments[: len(weights)], value.arguments[len(weights) :]
                return f"layer({self._table(weights)}, {precision!r}, {self.listed(starts)}, {self.listed(inputs)})"
        return ops.OPERATIONS[value.operation].python.format(*arguments)

    def _search(self, name: str, search: SearchBlock) -> list[str]:
        opened, bound, cost, results = search.candidate
        self.text[search.index] = self._name()
        inside = [*self._statements([opened]), f"if not {self.text[opened]}:", "    continue"]
        inside += [*self._statements([bound]), f"if {self.text[bound]} >= lowest:", "    continue"]
        inside += [*self._statements([cost, *results]), f"if {self.text[cost]} < lowest:"]
        inside.append(f"    lowest, {name} = {self.text[cost]}, (True, *{self.listed(results)})")
        return [
            f"lowest, {name} = inf, {(False, *[0.0] * len(results))}",
            f"for {self.text[search.index]} in range({search.count} if {self.text[search.when]} else 0):",
            *(f"    {line}" for line in inside),
        ]

    def _loop(self, name: str, loop: LoopBlock) -> list[str]:
        self.text |= {variable: self._name() for variable in loop.state}
        inside = [f"{self.listed(loop.state)} = {name}", *self._statements(loop.body)]
        inside.append(f"{name} = {self.listed(loop.body)}")
        return [f"{name} = {self.listed(loop.start)}", f"while {name}[0]:", *(f"    {s}" for s in inside)]


def task_as_python(program: TaskProgram, policy: str) -> bytes:
    writer = _PythonWriter([*program.numbers, *program.state])
    numbers, state = writer.listed(program.numbers), writer.listed(program.state)
    tail = _TASK_TAIL.format(body=writer.body, numbers=numbers, state=state)
    spaces = {"OBSERVATIONS": program.observations, "ACTIONS": program.actions, "OPTIONS": program.options}
    constants = spaces | {"INITIAL_STATE": (0.0,) * len(program.state)} | writer.tables
    return _module(_TASK_HEAD.format(policy=policy), ["arithmetic", "members"], constants, tail)
