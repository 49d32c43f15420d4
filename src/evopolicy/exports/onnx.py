"""Programs as ONNX graphs. Each value is a tensor with one entry a row, or a constant with one in all."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count, islice
from typing import Any, Self

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_tensor_value_info as declare

from evopolicy.errors import InputError, listed
from evopolicy.exports import program as ops
from evopolicy.exports.program import LoopBlock, Output, SearchBlock, Value, in_order, pick, value_of, where
from evopolicy.exports.table_program import TableProgram
from evopolicy.exports.task_program import TaskProgram
from evopolicy.tasks.coding import MASK

OPSET, IR_VERSION = 20, 9  # the first with RegexFullMatch
_MOST_WILDCARDS = 6
_BOOL, _INT64, _FLOAT, _DOUBLE = TensorProto.BOOL, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE
_STRING = TensorProto.STRING
_SPACE, _LETTER = r"[\s\v\pZ\x85]", r"[^\s\v\pZ\x85]"
_TABLE_NOTE = """Policy {policy}, exported by evopolicy. Give one vector for each context column: text as strings,
with "" for a gap; the rest as doubles, with NaN for a gap, booleans as 0 and 1, and dates as microseconds since
1970. Where the status is infeasible, an action is "" or NaN.
{standing}"""
_TASK_NOTE = """Policy {policy}, exported by evopolicy. Each row is one episode's step.
If there is an input called state, give it zeros at an episode's first step and next_state after that."""


def table_as_onnx(program: TableProgram, policy: str, standing: str = "") -> bytes:
    names = program.columns
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"ONNX cannot have two tensors called {listed(twice)}. Rename the column and fit again."
        )
    graph = OnnxGraph(name for number in count(1) if (name := f"v{number}") not in names)
    rows = RowTensors(graph, graph.add("Shape", names[0]))
    types = {name: _STRING if each.kind == "text" else _DOUBLE for name, each in program.readings.items()}
    inputs = [declare(name, kind, ["rows"]) for name, kind in types.items()]
    outputs = [_spelt(output, rows) for output in program.outputs]
    note = _TABLE_NOTE.format(policy=policy, standing=standing)
    return graph.model(inputs, outputs, note, verdict=standing)


def _spelt(output: Output, rows: RowTensors) -> ValueInfoProto:
    graph, tensor, labels = rows.graph, rows.full(output.value), output.labels
    is_text = bool(labels) and isinstance(labels[0], str)
    if labels:
        spelt = np.array([*labels, ""], object) if is_text else np.array([*labels, math.nan], float)
        tensor = graph.look_up(spelt, tensor)
    return graph.output(output.column, tensor, _STRING if is_text else _DOUBLE, ["rows"])


class OnnxGraph:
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
        return self.cast(self.cast(tensor, _FLOAT), _DOUBLE)

    def column(self, tensor: str) -> str:
        return self.add("Unsqueeze", tensor, self.constant([1]))

    def look_up(self, table: Any, positions: str) -> str:
        return self.add("Gather", self.constant(table), self.cast(positions, _INT64))

    def item(self, matrix: str, position: int, kind: str = "number") -> str:
        item = self.add("Gather", matrix, self.constant(position), axis=1)
        return self.cast(item, _BOOL if kind == "boolean" else _DOUBLE)

    def positions(self, mask: str) -> str:
        return self.add("Squeeze", self.add("NonZero", self.cast(mask, _BOOL)), self.constant([0]))

    def output(self, name: str, tensor: str, kind: int, shape: Sequence[str | int]) -> ValueInfoProto:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        return declare(name, kind, shape)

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

    def __init__(self, graph: OnnxGraph, shape: str, outer: Self | None = None, chosen: str = "") -> None:
        self.graph, self.shape, self._outer, self._chosen = graph, shape, outer, chosen
        self.tensors: dict[Value, str] = {}

    def __contains__(self, value: object) -> bool:
        return value in self.tensors or (self._outer is not None and value in self._outer)

    def take(self, chosen: str, graph: OnnxGraph | None = None) -> RowTensors:
        graph = graph or self.graph
        return RowTensors(graph, graph.add("Shape", chosen), self, chosen)

    def get(self, root: Value) -> str:
        for value in in_order([root], self):
            if not value.is_constant:
                self.tensors[value] = self._compute(value)
        if root.is_constant:
            return self.graph.constant(np.array([root.detail], object if root.kind == "text" else None))
        if root not in self.tensors:
            assert self._outer is not None
            self.tensors[root] = self.graph.add("Gather", self._outer.get(root), self._chosen)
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
                return graph.add("RandomUniformLike", self.full(value_of(0)), dtype=_DOUBLE)
            case "cos":  # onnxruntime long had Sin for doubles, but no Cos
                sine = ops.apply("sin", value.arguments[0] / 2)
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
                return graph.item(self.get(value.arguments[0]), detail, value.kind)
        arguments = [self.get(argument) for argument in value.arguments]
        match value.operation:
            case "among" | "like":
                pattern = _like(detail) if value.operation == "like" else "|".join(map(_spelling, detail))
                padded = f"(?is){_SPACE}*(?:{pattern}){_SPACE}*"
                return graph.add("RegexFullMatch", *arguments, pattern=padded)
            case "lookup":
                return graph.look_up(detail, *arguments)
            case "single":
                return graph.single(arguments[0])
            case "remainder":
                return graph.add("Mod", *arguments, fmod=1)
        if any(argument.kind == "text" for argument in value.arguments):
            columns = [v.detail for v in in_order([value]) if v.operation == "column" and v.kind == "text"]
            raise InputError(
                f"A requirement compares the text of {listed(columns)} with other text, or by its order. ONNX can "
                "only match text against fixed labels. Export to python or sql, or restate it with IN."
            )
        operator = "Where" if value.operation == "where" else ops.OPERATIONS[value.operation].onnx
        return graph.add(operator, *arguments)

    def _layer(self, layer: Value) -> str:
        graph, (rows, precision) = self.graph, layer.detail
        starts, inputs = layer.arguments[: len(rows)], layer.arguments[len(rows) :]
        fixed = all(start.is_constant for start in starts)
        sums = graph.constant([[start.detail for start in starts]]) if fixed else self.matrix(starts)
        for weights, source in zip(np.array(rows).T, inputs, strict=True):
            term = graph.add("Mul", graph.column(self.full(source)), graph.constant(weights))
            sums = graph.add("Add", sums, term)
            sums = graph.single(sums) if precision == "f" else sums
        return sums

    def _numbers(self, values: Iterable[Value]) -> str:
        """A block's items as one matrix of doubles."""
        graph = self.graph
        columns = [graph.column(graph.cast(self.full(value), _DOUBLE)) for value in values]
        return graph.add("Concat", *columns, axis=1)

    def _search(self, search: SearchBlock) -> str:
        graph, add, constant = self.graph, self.graph.add, self.graph.constant
        opened, _, cost, results = search.candidate
        size = constant([search.count])
        searching = graph.positions(self.full(search.when))
        cells = add("Mul", add("Shape", searching), size)
        pairing = add("Range", constant(0), add("Squeeze", cells), constant(1))
        pairs = self.take(add("Gather", searching, add("Div", pairing, size)))
        pairs.tensors[search.index] = graph.cast(add("Mod", pairing, size), _DOUBLE)
        counting = graph.positions(pairs.full(opened))
        candidates = pairs.take(counting)
        infinite = add("Expand", constant([math.inf]), cells)
        costs = add("ScatterElements", infinite, counting, candidates.full(cost))
        # One more row, so that the search is never over an empty tensor.
        padded = add("Concat", costs, constant([0.0] * search.count), axis=0)
        grid = add("Reshape", padded, constant([-1, search.count]))
        best = add("Slice", add("ArgMin", grid, axis=1, keepdims=0), constant([0]), constant([-1]))
        best = add("Add", best, add("Range", constant(0), add("Squeeze", cells), constant(search.count)))
        found = graph.positions(add("Less", add("Gather", costs, best), constant([math.inf])))
        places = add("CumSum", graph.cast(pairs.full(opened), _INT64), constant(0), exclusive=1)
        winners = add("Gather", places, add("Gather", best, found))
        items = add("Gather", candidates._numbers([value_of(1), *results]), winners)
        shape = add("Concat", self.shape, constant([1 + len(results)]), axis=0)
        nothing = add("Expand", constant([0.0]), shape)
        return add("ScatterND", nothing, graph.column(add("Gather", searching, found)), items)

    def _loop(self, loop: LoopBlock) -> str:
        """Each turn works on the rows that are still going."""
        graph, body = self.graph, OnnxGraph(self.graph.names)
        turn, going, state, goes_on, after = islice(graph.names, 5)
        active = body.positions(body.item(state, 0))
        rows, gathered = self.take(active, body), body.add("Gather", state, active)
        for position, variable in enumerate(loop.state):
            rows.tensors[variable] = body.item(gathered, position, variable.kind)
        moved = rows._numbers(loop.body)
        shape: list[Any] = [None, len(loop.state)]
        any_left = body.cast(body.add("Size", body.positions(body.item(moved, 0))), _BOOL)
        updated = body.add("ScatterND", state, body.column(active), moved)
        inputs = [declare(turn, _INT64, []), declare(going, _BOOL, []), declare(state, _DOUBLE, shape)]
        outputs = [body.output(goes_on, any_left, _BOOL, []), body.output(after, updated, _DOUBLE, shape)]
        start, subgraph = self._numbers(loop.start), helper.make_graph(body.nodes, "turn", inputs, outputs)
        return graph.add("Loop", "", graph.constant(True), start, body=subgraph)


def _text_position(text: Value, keys: Sequence[str]) -> Value:
    """The keys stand in a square, and a pattern tests each line and each column: few passes, and none too large."""
    side = math.isqrt(len(keys)) + 1
    line, column = value_of(len(keys)), value_of(0)
    for place in range(side):
        line = where(ops.among(text, keys[place * side : (place + 1) * side]), place * side, line)
        column = where(ops.among(text, keys[place::side]), place, column)
    return ops.least(line + column, len(keys))


def _number_position(number: Value, keys: Sequence[float]) -> Value:
    """By bisection."""
    position, last = value_of(0), len(keys) - 1
    for power in reversed(range(last.bit_length())):
        further = ops.least(position + 2**power, last)
        position = where(pick(keys, further) <= number, further, position)
    return where(pick(keys, position).equals(number), position, len(keys))


def _spelling(key: str) -> str:
    """A pattern for the texts that have this key, whatever their case, spaces and composition of accents."""

    def pattern(letter: str) -> str:
        composed, decomposed = re.escape(letter), re.escape(unicodedata.normalize("NFD", letter))
        return composed if composed == decomposed else f"(?:{composed}|{decomposed})"

    spelt = "".join(f"{_SPACE}+" if letter == " " else pattern(letter) for letter in key)
    return spelt.replace("i\u0307", "(?:i\u0307|\u0130)")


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
    graph = OnnxGraph(f"v{number}" for number in count(1))
    seen = dict(_leaves("observation", program.observations))
    read, own_mask = [*seen.items()], program.observations.get("parts", {}).get(MASK)
    if own_mask:
        read += [(name, {"shape": leaf["shape"]}) for name, leaf in _leaves(f"observation.{MASK}", own_mask)]
    elif program.options:
        seen[MASK] = {"shape": (program.options,), "dtype": "bool"}
        read.append((MASK, seen[MASK]))
    inputs = [declare(name, _type_of(leaf), ["rows", *leaf["shape"]]) for name, leaf in seen.items()]
    features = graph.add("Concat", *(_features(graph, name, leaf) for name, leaf in read), axis=1)
    rows = RowTensors(graph, graph.add("Shape", features, end=1))
    sources = {"feature": features, "state": "state"}
    for value in ops.all_values([*program.numbers, *program.state]):
        if value.operation in sources:
            rows.tensors[value] = graph.item(sources[value.operation], value.detail)

    outputs, numbers = [], iter(program.numbers)
    for name, leaf in _leaves("action", program.actions):
        flat = rows.matrix([next(numbers) for _ in range(int(np.prod(leaf["shape"])))])
        shaped = graph.cast(graph.add("Reshape", flat, graph.constant([-1, *leaf["shape"]])), _type_of(leaf))
        outputs.append(graph.output(name, shaped, _type_of(leaf), ["rows", *leaf["shape"]]))
    if program.state:
        shape: list[str | int] = ["rows", len(program.state)]
        inputs.append(declare("state", _FLOAT, shape))
        following = graph.cast(rows.matrix(program.state), _FLOAT)
        outputs.append(graph.output("next_state", following, _FLOAT, shape))
    return graph.model(inputs, outputs, _TASK_NOTE.format(policy=policy))


def _leaves(name: str, space: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if "parts" not in space:
        yield name, space
    for key, part in space.get("parts", {}).items():
        yield from _leaves(f"{name}.{key}", part)


def _type_of(leaf: Mapping[str, Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(leaf["dtype"]))


def _features(graph: OnnxGraph, name: str, leaf: Mapping[str, Any]) -> str:
    """float32 (rows, features), as `members.features_of` gives them."""
    tensor = graph.cast(name, _FLOAT)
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
    places, options = np.array([(at, n) for at, ends in enumerate(leaf["options"]) for n in range(*ends)]).T
    chosen = graph.add("Gather", flat, graph.constant(places), axis=1)
    return graph.cast(graph.add("Equal", chosen, graph.constant(options.astype(np.float32))), _FLOAT)
