"""Programs as one DuckDB query: a chain of steps, each of which adds columns to the one before.

A search joins the rows with its candidates, and a loop is a recursive step. Names and labels appear
only as quoted identifiers and strings.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from evopolicy.errors import InputError, listed
from evopolicy.exports import program as ops
from evopolicy.exports.program import LoopBlock, Output, SearchBlock, Value, in_order
from evopolicy.exports.readers import identifier, quoted, respelt, sql_reader, type_check
from evopolicy.exports.table_program import TableProgram

_HEAD = """-- Policy {policy}, exported by evopolicy for DuckDB. It gives the rows of a table or view named contexts,
-- in order, with each prescribed action and the status: policy, fallback or infeasible.
-- {standing}
"""


def table_as_sql(program: TableProgram, policy: str, standing: str = "") -> bytes:
    folded = [name.encode().lower() for name in program.columns]  # DuckDB ignores the case of ASCII letters
    if alike := [name for name in program.columns if folded.count(name.encode().lower()) > 1 or "\0" in name]:
        raise InputError(
            f"SQL cannot tell the columns {listed(alike)} apart. Rename them, or export to python."
        )
    roots = [output.value for output in program.outputs]
    values, writer = ops.all_values(roots), _SqlWriter(roots)
    columns = {value.detail: value for value in values if value.operation == "column"}
    lots = [value for value in values if value.operation == "lot"]
    writer.text |= {value: writer.name() for value in (*columns.values(), *lots)}
    encodings = {encoding.name: encoding for encoding in program.encodings}
    checks = list(filter(None, (type_check(n, program.readings[n], encodings.get(n)) for n in columns)))
    first = ['"whole row" AS given']
    if reorders := bool(lots or checks) or any(value.operation in ("search", "loop") for value in values):
        first.append("row_number() OVER () AS id")
    for name, column in columns.items():
        cell = sql_reader(name, program.readings[name])
        if column.kind == "text":
            cell = respelt(name, cell, _keys_asked_of(column, values), encodings.get(name))
        first.append(f"{cell} AS {writer.text[column]}")
    first += [f"random() AS {writer.text[lot]}" for lot in lots]
    chain = _Chain(writer, [entry.rpartition(" AS ")[2] for entry in first])
    # The optimiser may copy a step that is not materialized, and each copy would draw anew.
    chain.add(_select(first, 'contexts AS "whole row"'), "MATERIALIZED " * bool(lots))
    chain.compute(roots)
    added = [f"{writer.spelt(output)} AS {identifier(output.column)}" for output in program.outputs]
    last = _select(["given.*", *added], chain.last)
    last += ("\nWHERE " + "\n  AND ".join(checks)) * bool(checks) + "\nORDER BY id" * reorders
    return f"{_HEAD.format(policy=policy, standing=standing)}{chain.query(last)}\n".encode()


def _keys_asked_of(column: Value, values: Iterable[Value]) -> set[str]:
    tests = [value for value in values if column in value.arguments]
    keys = {key for test in tests if test.operation in ("among", "position") for key in test.detail}
    return keys | {side.detail for test in tests for side in test.arguments if side.is_constant}


def _select(columns: Iterable[str], source: str) -> str:
    return "SELECT " + ",\n  ".join(columns) + f"\nFROM {source}"


def _literal(constant: Any) -> str:
    if isinstance(constant, str):
        return quoted(constant)
    if isinstance(constant, int):
        return str(constant).upper()
    if not math.isfinite(constant):
        return f"'{constant}'::DOUBLE"
    # Without an exponent it would be a DECIMAL.
    text = repr(constant) if "e" in repr(constant) else f"{constant!r}e0".replace(".0e", "e")
    return f"({text})" if text.startswith("-") else text


def _list(constants: Iterable[Any]) -> str:
    return f"[{', '.join(map(_literal, constants))}]"


class _SqlWriter:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.text: dict[Value, str] = {}
        self.items: dict[Value, list[str]] = {}
        self.named, self._numbers = ops.values_to_name(roots), count(1)

    def name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def spelt(self, output: Output) -> str:
        value = self.text[output.value]
        if output.labels:
            return f"{_list(output.labels)}[{value}::INTEGER + 1]"
        return f"CASE WHEN NOT isnan({value}) THEN {value}{'::BIGINT' * output.whole} END"

    def expression(self, value: Value) -> str:
        arguments, detail = [self.text[argument] for argument in value.arguments], value.detail
        match value.operation:
            case "constant":
                return _literal(detail)
            case "item":
                return self.items[value.arguments[0]][detail]
            case "where":
                return "(CASE WHEN {} THEN {} ELSE {} END)".format(*arguments)
            case "lookup":
                return f"{_list(detail)}[{arguments[0]}::INTEGER + 1]"
            case "position" if value.arguments[0].kind == "text":
                # An ENUM finds a label by its hash, where a list would try each in turn.
                known = f"TRY_CAST({arguments[0]} AS ENUM({', '.join(map(quoted, detail))}))"
                return f"coalesce(enum_code({known}), {len(detail)})::DOUBLE"
            case "position":
                return f"coalesce(list_position({_list(detail)}, {arguments[0]}) - 1, {len(detail)})::DOUBLE"
            case "among":
                return f"({arguments[0]} IN ({', '.join(map(quoted, detail))}))"
            case "like":
                return f"({arguments[0]} LIKE {quoted(detail)})"
            case "layer":
                weights, precision = detail
                self.items[value] = [
                    _weighted_sum(start, row, arguments[len(weights) :], "::FLOAT" * (precision == "f"))
                    for start, row in zip(arguments, weights, strict=False)
                ]
                return ""
        return ops.OPERATIONS[value.operation].sql.format(*arguments)


def _weighted_sum(start: str, weights: Sequence[float], inputs: Sequence[str], rounding: str) -> str:
    pairs = zip(inputs, weights, strict=True)
    terms = [f" + {text} * {_literal(weight)}){rounding}" for text, weight in pairs if weight]
    return "(" * len(terms) + start + "".join(terms) + "::DOUBLE"


class _Chain:
    def __init__(self, writer: _SqlWriter, columns: Iterable[str]) -> None:
        self._writer, self._text, self._columns = writer, writer.text, list(columns)
        self._steps: list[str] = []
        self.last = ""

    def add(self, select: str, manner: str = "") -> None:
        self.last = self._writer.name("step")
        self._steps.append(f"{self.last} AS {manner}({select})")

    def query(self, select: str) -> str:
        return "WITH " + ",\n".join(self._steps) + f"\n{select}"

    def compute(self, roots: Iterable[Value]) -> None:
        """Add as few steps as give each root an expression."""
        waiting: dict[int, list[str]] = defaultdict(list)
        depths: dict[Value, int] = defaultdict(int)  # after how many more steps a value can be used
        for value in in_order(roots, self._text):
            if value.operation in ("search", "loop"):
                self._flush(waiting, depths)
                self._text[value] = ""
                write = self._search if value.operation == "search" else self._loop
                self._writer.items[value] = write(value)
                continue
            self._text[value] = self._writer.expression(value)
            depths[value] = max((depths[argument] for argument in value.arguments), default=0)
            is_named = value in self._writer.named and value.kind != "several"
            if is_named and not self._text[value].isidentifier():
                self._columns.append(self._writer.name())
                waiting[depths[value]].append(f"{self._text[value]} AS {self._columns[-1]}")
                self._text[value], depths[value] = self._columns[-1], depths[value] + 1
        self._flush(waiting, depths)

    def _flush(self, waiting: dict[int, list[str]], depths: dict[Value, int]) -> None:
        for depth in sorted(waiting):
            self.add(_select(["*", *waiting.pop(depth)], self.last))
        depths.clear()

    def _only(self, condition: Value) -> None:
        # OFFSET keeps the optimiser from copying every earlier step into the condition.
        self.add(f"SELECT * FROM (SELECT * FROM {self.last} OFFSET 0) WHERE {self._text[condition]}")

    def _search(self, block: Value) -> list[str]:
        search: SearchBlock = block.detail
        opened, _, cost, results = search.candidate
        self.add(f"SELECT * FROM {self.last}", "MATERIALIZED ")
        index = self._text[search.index] = self._writer.name()
        outer = ["id", *dict.fromkeys(self._text[each] for each in block.arguments if not each.is_constant)]
        inside = _Chain(self._writer, [*outer, index])
        inside.add(
            f"SELECT {', '.join(outer)}, range::DOUBLE AS {index}\n"
            f"FROM {self.last}, range({search.count}) WHERE {self._text[search.when]}"
        )
        inside.compute([opened])
        inside._only(opened)
        inside.compute([cost, *results])
        found, *names = (self._writer.name() for _ in range(len(results) + 1))
        values = ", ".join(self._text[result] for result in results)
        best = f"arg_min([{values}], ({self._text[cost]}, {index})) AS best"
        # A row whose every candidate failed has the lowest cost infinity.
        lowest = f"min({self._text[cost]}) AS lowest"
        grouped = inside.query(_select(["id", lowest, best], f"{inside.last} GROUP BY id"))
        added = [f"coalesce(best[{place}], 0e0) AS {name}" for place, name in enumerate(names, 1)]
        added.append(f"coalesce(isfinite(lowest), FALSE) AS {found}")
        self.add(_select([f"{self.last}.*", *added], f"{self.last} LEFT JOIN ({grouped}) USING (id)"))
        self._columns += [*names, found]
        return [found, *names]

    def _loop(self, block: Value) -> list[str]:
        loop: LoopBlock = block.detail
        turns, state = self._writer.name("turns"), [self._writer.name() for _ in loop.state]
        self._text |= dict(zip(loop.state, state, strict=True))
        inside = _Chain(self._writer, [])
        inside.add(f"SELECT * FROM {turns} WHERE {state[0]}")
        inside.compute(loop.body)
        starts = [f"{self._text[value]} AS {name}" for value, name in zip(loop.start, state, strict=True)]
        moved = [self._text[value] for value in loop.body]
        turn = inside.query(_select([*self._columns, *moved], inside.last))
        self.add(
            f"WITH RECURSIVE {turns} AS ({_select([*self._columns, *starts], self.last)}\nUNION ALL ({turn}))\n"
            f"SELECT * FROM {turns} WHERE NOT {state[0]}"
        )
        self._columns += state
        return state
