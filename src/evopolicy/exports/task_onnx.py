"""A task's policy as an ONNX model that steps a batch of episodes."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from evopolicy.exports.blocks import all_values
from evopolicy.exports.onnx import Graph, Rows
from evopolicy.exports.task_program import TaskProgram

_TASK_NOTE = """Policy {policy}, exported by evopolicy. Each row is one episode's step.
If there is an input called state, give it zeros at an episode's first step and next_state after that."""


def task_as_onnx(program: TaskProgram, policy: str) -> bytes:
    graph = Graph(f"v{number}" for number in count(1))
    seen = dict(_leaves("observation", program.observations))
    inputs = [
        helper.make_tensor_value_info(name, _type_of(leaf), ["rows", *leaf["shape"]])
        for name, leaf in seen.items()
    ]
    features = graph.add("Concat", *(_features(graph, name, leaf) for name, leaf in seen.items()), axis=1)
    rows, sources = Rows(graph, graph.add("Shape", features, end=1)), {"feature": features, "state": "state"}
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
