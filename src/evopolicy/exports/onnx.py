"""Programs as ONNX graphs. Each value is a tensor with one entry a row, or a constant with one in all."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from evopolicy.errors import InputError, listed
from evopolicy.exports.program import (
    LoopBlock,
    Output,
    SearchBlock,
    Value,
    all_values,
    among,
    apply,
    in_order,
    least,
    pick,
    value_of,
    where,
)
from evopolicy.exports.table_program import TableProgram
from evopolicy.exports.task_program import TaskProgram

OPSET, IR_VERSION = 20, 9  # the first with RegexFullMatch
_MOST_WILDCARDS = 6
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "least": "Min",
    "greatest": "Max",
    "less": "Less",
    "at_most": "LessOrEqual",
    "is_nan": "IsNaN",
    **{name: name.title() for name in "abs floor exp sqrt log sin equal and or not where".split()},  # noqa: SIM905
}
_TYPES = {"number": TensorProto.DOUBLE, "boolean": TensorProto.BOOL, "text": TensorProto.STRING}
_SPACE, _LETTER = r"[\s\v\pZ\x85]", r"[^\s\v\pZ\x85]"
_TABLE_NOTE = """Policy {policy}, exported by evopolicy. Give one vector for each context column: text as strings,
with "" for a gap; the rest as doubles, with NaN for a gap, booleans as 0 and 1, and dates as microseconds since
1970. Where the status is infeasible, an action is "" or NaN.
{standing}"""
_TASK_NOTE = """Policy {policy}, exported by evopolicy. Each row is one episode's step.
If there is an input called state, give it zeros at an episode's first step and next_state after that."""


def table_as_onnx(program: TableProgram, policy: str, standing: str = "") -> bytes:
    names = [*program.readings, *(f"prescribed_{output.name}" for output in program.outputs)]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"ONNX cannot have two tensors called {listed(twice)}. Rename the column and fit again."
        )
    graph = Graph(name for number in count(1) if (name := f"v{number}") not in names)
    rows = RowTensors(graph, graph.add("Shape", names[0]))
    inputs = [
        helper.make_tensor_value_info(name, _TYPES["text" if reading.kind == "text" else "number"], ["rows"])
        for name, reading in program.readings.items()
    ]
    outputs = [_spelt(output, rows) for output in program.outputs]
    return graph.model(
        inputs, outputs, _TABLE_NOTE.format(policy=policy, standing=standing), verdict=standing
    )


def _spelt(output: Output, rows: "RowTensors") -> Any:
    graph, tensor = rows.graph, rows.full(output.value)
    is_text = bool(output.labels) and isinstance(output.labels[0], str)
    if output.labels:
        labels = (
            np.array([*output.labels, ""], object) if is_text else np.array([*output.labels, math.nan], float)
        )
        tensor = graph.add("Gather", graph.constant(labels), graph.cast(tensor, TensorProto.INT64))
    return graph.output(
        f"prescribed_{output.name}", tensor, _TYPES["text" if is_text else "number"], ["rows"]
    )


class Graph:
    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[Any] = []
        self._constants: dict[object, str] = {}

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name := next(self.names)], **attributes))
        return name

    def constant(self, content: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(content))
        key = tensor.SerializeToString()
        if key not in self._constants:
            self._constants[key] = self.add("Constant", value=tensor)
        return self._constants[key]

    def cast(self, tensor: str, to: int) -> str:
        return self.add("Cast", tensor, to=to)

    def single(self, tensor: str) -> str:
        return self.cast(self.cast(tensor, TensorProto.FLOAT), TensorProto.DOUBLE)

    def column(self, tensor: str) -> str:
        return self.add("Unsqueeze", tensor, self.constant([1]))

    def positions(self, mask: str) -> str:
        return self.add("Squeeze", self.add("NonZero", self.cast(mask, TensorProto.BOOL)), self.constant([0]))

    def output(self, name: str, tensor: str, kind: int, shape: Sequence[str | int]) -> ValueInfoProto:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        return helper.make_tensor_value_info(name, kind, shape)

    def model(self, inputs: Sequence[Any], outputs: Sequence[Any], note: str, **metadata: str) -> bytes:
        model = helper.make_model(
            helper.make_graph(self.nodes, "policy", inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="evopolicy",
            doc_string=note,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


class RowTensors:
    """The values of all rows, or of those that `chosen` picks from other rows."""

    def __init__(self, graph: Graph, shape: str, among: "RowTensors | None" = None, chosen: str = "") -> None:
        self.graph, self.shape, self._among, self._chosen = graph, shape, among, chosen
        self.tensors: dict[Value, str] = {}

    def __contains__(self, value: object) -> bool:
        return value in self.tensors or (self._among is not None and value in self._among)

    def take(self, chosen: str, graph: Graph | None = None) -> "RowTensors":
        graph = graph or self.graph
        return RowTensors(graph, graph.add("Shape", chosen), self, chosen)

    def get(self, root: Value) -> str:
        for value in in_order([root], self):
            if not value.is_constant:
                self.tensors[value] = self._compute(value)
        if root.is_constant:
            return self.graph.constant(np.array([root.detail], object if root.kind == "text" else None))
        if root not in self.tensors:
            assert self._among is not None
            self.tensors[root] = self.graph.add("Gather", self._among.get(root), self._chosen)
        return self.tensors[root]

    def full(self, value: Value) -> str:
        return self.graph.add("Expand", self.get(value), self.shape) if value.is_constant else self.get(value)

    def matrix(self, values: Iterable[Value]) -> str:
        return self.graph.add("Concat", *(self.graph.column(self.full(value)) for value in values), axis=1)

    def _compute(self, value: Value) -> str:
        graph, detail = self.graph, value.detail
        match value.operation:
            case "column":
                return detail
            case "lot":
                return graph.add("RandomUniformLike", self.full(value_of(0)), dtype=TensorProto.DOUBLE)
            case "cos":  # onnxruntime long had Sin for doubles, but no Cos
                sine = apply("sin", value.arguments[0] / 2)
                return self.get(1 - 2 * sine * sine)
            case "position":
                (key,) = value.arguments
                return self.get((_text_position if key.kind == "text" else _number_position)(key, detail))
            case "layer":
                return self._layer(value)
            case "search" | "loop":
                for argument in value.arguments:
                    self.get(argument)
                return self._search(detail) if value.operation == "search" else self._loop(detail)
            case "item":
                item = graph.add("Gather", self.get(value.arguments[0]), graph.constant(detail), axis=1)
                return graph.cast(item, TensorProto.BOOL) if value.kind == "boolean" else item
        arguments = [self.get(argument) for argument in value.arguments]
        match value.operation:
            case "among" | "like":
                pattern = _like(detail) if value.operation == "like" else "|".join(map(_spelling, detail))
                return graph.add(
                    "RegexFullMatch", *arguments, pattern=f"(?is){_SPACE}*(?:{pattern}){_SPACE}*"
                )
            case "lookup":
                return graph.add(
                    "Gather", graph.constant(detail), graph.cast(arguments[0], TensorProto.INT64)
                )
            case "single":
                return graph.single(arguments[0])
            case "remainder":
                return graph.add("Mod", *arguments, fmod=1)
        if any(argument.kind == "text" for argument in value.arguments):
            columns = [
                part.detail
                for part in in_order([value])
                if part.operation == "column" and part.kind == "text"
            ]
            raise InputError(
                f"A requirement compares the text of {listed(columns)} with other text, or by its order. ONNX can "
                "only match text against fixed labels. Export to python or sql, or restate it with IN."
            )
        return graph.add(_OPERATORS[value.operation], *arguments)

    def _layer(self, layer: Value) -> str:
        graph, (rows, precision) = self.graph, layer.detail
        starts, inputs = layer.arguments[: len(rows)], layer.arguments[len(rows) :]
        fixed = all(start.is_constant for start in starts)
        sums = graph.constant([[start.detail for start in starts]]) if fixed else self.matrix(starts)
        for weights, source in zip(np.array(rows).T, inputs, strict=True):
            sums = graph.add(
                "Add", sums, graph.add("Mul", graph.column(self.full(source)), graph.constant(weights))
            )
            sums = graph.single(sums) if precision == "f" else sums
        return sums

    def _numbers(self, values: Iterable[Value]) -> str:
        """A block's items as one matrix of doubles."""
        graph = self.graph
        columns = [graph.column(graph.cast(self.full(value), TensorProto.DOUBLE)) for value in values]
        return graph.add("Concat", *columns, axis=1)

    def _search(self, search: SearchBlock) -> str:
        graph, add, constant = self.graph, self.graph.add, self.graph.constant
        opened, _, cost, results = search.candidate
        size = constant([search.count])
        searching = graph.positions(self.full(search.when))
        cells = add("Mul", add("Shape", searching), size)
        every = add("Range", constant(0), add("Squeeze", cells), constant(1))
        pairs = self.take(add("Gather", searching, add("Div", every, size)))
        pairs.tensors[search.index] = graph.cast(add("Mod", every, size), TensorProto.DOUBLE)
        counting = graph.positions(pairs.full(opened))
        candidates = pairs.take(counting)
        costs = add(
            "ScatterElements", add("Expand", constant([math.inf]), cells), counting, candidates.full(cost)
        )
        # One more row, so that the search is never over an empty tensor.
        grid = add(
            "Reshape",
            add("Concat", costs, constant([0.0] * search.count), axis=0),
            constant([-1, search.count]),
        )
        best = add("Slice", add("ArgMin", grid, axis=1, keepdims=0), constant([0]), constant([-1]))
        best = add("Add", best, add("Range", constant(0), add("Squeeze", cells), constant(search.count)))
        found = graph.positions(add("Less", add("Gather", costs, best), constant([math.inf])))
        places = add("CumSum", graph.cast(pairs.full(opened), TensorProto.INT64), constant(0), exclusive=1)
        winners = add("Gather", places, add("Gather", best, found))
        items = add("Gather", candidates._numbers([value_of(1), *results]), winners)
        nothing = add(
            "Expand", constant([0.0]), add("Concat", self.shape, constant([1 + len(results)]), axis=0)
        )
        return add("ScatterND", nothing, graph.column(add("Gather", searching, found)), items)

    def _loop(self, loop: LoopBlock) -> str:
        """Each turn works on the rows that are still going."""
        graph, body = self.graph, Graph(self.graph.names)
        turn, going, state = (next(graph.names) for _ in range(3))

        def items_of(matrix: str, position: int) -> str:
            return body.add("Gather", matrix, body.constant(position), axis=1)

        active = body.positions(items_of(state, 0))
        rows, gathered = self.take(active, body), body.add("Gather", state, active)
        for position, variable in enumerate(loop.state):
            rows.tensors[variable] = body.cast(items_of(gathered, position), _TYPES[variable.kind])
        moved = rows._numbers(loop.body)
        left = body.add("Size", body.positions(items_of(moved, 0)))
        outputs = [
            body.output(next(graph.names), body.cast(left, TensorProto.BOOL), TensorProto.BOOL, []),
            body.output(
                next(graph.names),
                body.add("ScatterND", state, body.column(active), moved),
                TensorProto.DOUBLE,
                ["pairs", len(loop.state)],
            ),
        ]
        inputs = [
            helper.make_tensor_value_info(turn, TensorProto.INT64, []),
            helper.make_tensor_value_info(going, TensorProto.BOOL, []),
            helper.make_tensor_value_info(state, TensorProto.DOUBLE, [None, len(loop.state)]),
        ]
        start = self._numbers(loop.start)
        return graph.add(
            "LoopBlock",
            "",
            graph.constant(True),
            start,
            body=helper.make_graph(body.nodes, "turn", inputs, outputs),
        )


def _text_position(text: Value, keys: Sequence[str]) -> Value:
    """The keys stand in a square, and a pattern tests each line and each column: few passes, and none too large."""
    side = math.isqrt(len(keys)) + 1
    line, column = value_of(len(keys)), value_of(0)
    for place in range(side):
        line = where(among(text, keys[place * side : (place + 1) * side]), place * side, line)
        column = where(among(text, keys[place::side]), place, column)
    return least(line + column, len(keys))


def _number_position(number: Value, keys: Sequence[float]) -> Value:
    """By bisection."""
    position, last = value_of(0), len(keys) - 1
    for power in reversed(range(last.bit_length())):
        further = least(position + 2**power, last)
        position = where(pick(keys, further) <= number, further, position)
    return where(pick(keys, position).equals(number), position, len(keys))


def _spelling(key: str) -> str:
    """A pattern for the texts that have this key, whatever their case, spaces and composition of accents."""
    letters = []
    for letter in key:
        forms = dict.fromkeys([re.escape(letter), re.escape(unicodedata.normalize("NFD", letter))])
        letters.append(
            f"{_SPACE}+"
            if letter == " "
            else f"(?:{'|'.join(forms)})"
            if len(forms) > 1
            else next(iter(forms))
        )
    return "".join(letters).replace("i\u0307", "(?:i\u0307|\u0130)")


@cache
def _like(pattern: str, after_space: bool = True) -> str:
    """The same for a LIKE pattern. A key never has a space at an end or after another."""
    never = r"[^\s\S]"
    if pattern.count("%") + pattern.count("_") > _MOST_WILDCARDS:
        raise InputError(
            f"ONNX takes at most {_MOST_WILDCARDS} wildcards in a LIKE. Export to python or sql."
        )
    first, rest = pattern[:1], pattern[1:]
    match first:
        case "":
            return never if after_space else ""
        case " ":
            return never if after_space else f"{_SPACE}+{_like(rest, True)}"
        case "_":
            return f"(?:{_LETTER}{_like(rest, False)}|{_like(' ' + rest, after_space)})"
        case "%":
            spaced = _like(" " + rest, False)
            ends = f"(?:{_like(rest, False)}|{spaced})"
            return f"(?:{_like(rest, True)}|.*{_LETTER}{ends})" if after_space else f"(?:.*{_LETTER})?{ends}"
    return _spelling(first) + _like(rest, False)


def task_as_onnx(program: TaskProgram, policy: str) -> bytes:
    graph = Graph(f"v{number}" for number in count(1))
    seen = dict(_leaves("observation", program.observations))
    inputs = [
        helper.make_tensor_value_info(name, _type_of(leaf), ["rows", *leaf["shape"]])
        for name, leaf in seen.items()
    ]
    features = graph.add("Concat", *(_features(graph, name, leaf) for name, leaf in seen.items()), axis=1)
    rows, sources = (
        RowTensors(graph, graph.add("Shape", features, end=1)),
        {"feature": features, "state": "state"},
    )
    for value in all_values([*program.numbers, *program.state]):
        if value.operation in sources:
            column = graph.add("Gather", sources[value.operation], graph.constant(value.detail), axis=1)
            rows.tensors[value] = graph.cast(column, TensorProto.DOUBLE)

    outputs, numbers = [], iter(program.numbers)
    for name, leaf in _leaves("action", program.actions):
        flat = rows.matrix([next(numbers) for _ in range(int(np.prod(leaf["shape"])))])
        shaped = graph.cast(graph.add("Reshape", flat, graph.constant([-1, *leaf["shape"]])), _type_of(leaf))
        outputs.append(graph.output(name, shaped, _type_of(leaf), ["rows", *leaf["shape"]]))
    if program.state:
        shape: list[str | int] = ["rows", len(program.state)]
        inputs.append(helper.make_tensor_value_info("state", TensorProto.FLOAT, shape))
        following = graph.cast(rows.matrix(program.state), TensorProto.FLOAT)
        outputs.append(graph.output("next_state", following, TensorProto.FLOAT, shape))
    return graph.model(inputs, outputs, _TASK_NOTE.format(policy=policy))


def _leaves(name: str, space: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if "parts" not in space:
        yield name, space
    for key, part in space.get("parts", {}).items():
        yield from _leaves(f"{name}.{key}", part)


def _type_of(leaf: Mapping[str, Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(leaf["dtype"]))


def _features(graph: Graph, name: str, leaf: Mapping[str, Any]) -> str:
    """float32 (rows, features), as `members.features_of` gives them."""
    tensor = graph.cast(name, TensorProto.FLOAT)
    for axis, blocks in leaf.get("blocks", ()):
        size = leaf["shape"][axis]
        means = np.zeros((size, blocks), np.float32)
        for block, members in enumerate(np.array_split(np.arange(size), blocks)):
            means[members, block] = 1 / len(members)
        letters = "abcdefgh"[: len(leaf["shape"])]
        equation = f"r{letters},{letters[axis]}z->r{letters.replace(letters[axis], 'z')}"
        tensor = graph.add("Einsum", tensor, graph.constant(means), equation=equation)
    flat = graph.add("Flatten", tensor, axis=1)
    if "options" not in leaf:
        return flat
    places, options = zip(
        *((at, option) for at, ends in enumerate(leaf["options"]) for option in range(*ends)), strict=True
    )
    chosen = graph.add("Gather", flat, graph.constant(places), axis=1)
    return graph.cast(
        graph.add("Equal", chosen, graph.constant(np.array(options, np.float32))), TensorProto.FLOAT
    )
