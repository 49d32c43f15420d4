"""A policy for a task: observations in, actions out, with whatever memory its genome has."""

from collections.abc import Callable
from typing import Any, Self, final

import numpy as np
from pydantic import model_validator

from evopolicy.compiled.kernel import kernel
from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.genomes.graph.description import Description, describe
from evopolicy.genomes.graph.forward import forget, forward, note_activity, outputs_at, unwatched, wired
from evopolicy.genomes.graph.layout import count_neurons
from evopolicy.genomes.saving import AnyGenome
from evopolicy.runs.record import Array, Arrays, Record
from evopolicy.search.parts import Genome, Population
from evopolicy.search.settings import own_genome
from evopolicy.tasks.coding import Coding, Member, decode, encode, mask_of

_forget, _note_activity = kernel(forget), kernel(note_activity)  # compiled for calls from Python


class TaskPolicies(Record):
    """What a run keeps: one or more policies, the recommended one first."""

    genome: AnyGenome
    population: Population
    coding: Coding

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if (self.genome.inputs, self.genome.outputs) != (self.coding.inputs, self.coding.outputs):
            raise ValueError("the networks do not fit the task's spaces")
        self.genome.check(self.population)
        return self

    def with_genome(self, given: Genome | Callable[[int, int], Genome]) -> TaskPolicies:
        """With a custom genome given again, since a saved run keeps only its name."""
        genome = own_genome(given, self.coding.inputs, self.coding.outputs)
        return TaskPolicies(genome=genome, population=self.population, coding=self.coding)

    def neurons(self) -> Array:
        """Each policy's hidden and output neurons: none, unless it is a network."""
        graphs = self.genome.graphs(self.population)
        return count_neurons(*graphs[:2]) if graphs else np.zeros(self.genome.count(self.population), int)

    def policy(self, index: int) -> TaskPolicy:
        return TaskPolicy(self.genome, self.genome.take(self.population, np.array([index])), self.coding)


@final
class TaskPolicy:
    """Call `reset()` before each episode and `act(observation)` at each step."""

    def __init__(self, genome: Genome, individual: Population, coding: Coding) -> None:
        self.genome, self.individual, self.coding = genome, individual, coding
        # A network is stepped by the very code that judged it. Anything else goes through its `act`.
        self._graph = genome.graphs(individual)
        self._memory: Arrays = {}
        self._features = np.zeros(coding.inputs, np.float32)
        self._lanes = np.zeros(len(coding.plan) * LANES)
        self._numbers = self._lanes[::LANES]
        space = coding.observations
        is_flat = space.kind == "box" and space.bounds[0].ndim == 1
        self._flat_shape = space.bounds[0].shape if is_flat else None
        self._is_discrete = coding.actions.kind == "choice" and not coding.actions.bounds[0].shape
        if self._graph:
            self._network = network = wired(self._graph.links, self._graph.shape)
            wiring = (network.program, self._graph.weights, network.values)
            self._arguments = (*wiring, self._features, coding.scaling, coding.plan, self._lanes)

    def describe(self) -> Description | None:
        """Its neurons and links in plain terms, if it is a network."""
        return describe(self._graph) if self._graph else None

    def activity(self) -> Array:
        """(links, 2) the least and most value that each link's target has had, if it is a network."""
        activity = unwatched(len(self._graph.links) if self._graph else 0)
        if self._graph:
            _note_activity(self._network, 0, self._graph.links, activity)
        return activity

    def reset(self) -> None:
        self._memory = {}
        if self._graph:
            _forget(self._network.program, self._network.values)

    def act(self, observation: Any, mask: Any = None) -> Member:
        """An action of the task's space: the best that `mask` allows, or the observation's own `action_mask`."""
        if type(observation) is np.ndarray and observation.shape == self._flat_shape:
            self._features[:] = observation
        else:
            self._features[:] = self.coding.observations.features(observation)
            mask = mask_of(observation, None) if mask is None else mask
        masks = None if mask is None else self.coding.actions.allowed(mask)[None]
        if not self._graph:
            self._numbers[:] = self.act_on_rows(self._features[None], self._memory, masks)[0]
        else:
            first = _step(*self._arguments)
            if masks is not None:
                outputs = self._network.values[outputs_at(self._network.program) :: LANES]
                self._numbers[:] = _decoded(outputs[: masks.size, None], self.coding, masks)[0]
            elif self._is_discrete:
                return int(first)
        return self.coding.actions.member(self._numbers)

    def act_on_rows(self, rows: Any, memory: Arrays | None = None, masks: Array | None = None) -> Array:
        """(rows, action numbers) for flat observations (rows, inputs), each seen from rest.

        With `memory`, empty at first, each row is an episode of its own and each call a step. `masks` is
        (rows, options), true where one is allowed.
        """
        rows = np.ascontiguousarray(rows, np.float32)
        if rows.shape[1:] != (self.coding.inputs,):
            raise InputError(f"The rows must have the shape (rows, {self.coding.inputs}), not {rows.shape}.")
        return act_in_step(self.genome, self.individual, self.coding, rows, memory, masks)


def act_in_step(
    genome: Genome,
    population: Population,
    coding: Coding,
    rows: Array,
    memory: Arrays | None,
    masks: Array | None = None,
) -> Array:
    """(rows, action numbers) for float32 rows (rows, inputs), of which each individual owns an equal run."""
    count, inputs = genome.count(population), _encode_rows(np.ascontiguousarray(rows), coding.scaling)
    outputs = genome.act(population, inputs.reshape(len(inputs), count, -1).swapaxes(0, 1), memory)
    if outputs.shape != (shape := (count, coding.outputs, len(rows) // count)):
        name = type(genome).__name__
        raise InputError(f"`act` of {name} must give the shape {shape}, not {outputs.shape}.")
    return _decoded(outputs.swapaxes(0, 1).reshape(coding.outputs, -1), coding, masks)


def _decoded(outputs: Array, coding: Coding, masks: Array | None) -> Array:
    """(rows, action numbers) from (outputs, rows). Where a mask allows nothing, the first option stands."""
    outputs = outputs if masks is None else np.where(np.transpose(masks), outputs, -np.inf)
    return _decode_rows(np.ascontiguousarray(outputs, np.float32), coding.plan)


@kernel
def _step(
    program: Array, weights: Array, values: Array, features: Array, scaling: Array, plan: Array, action: Array
) -> float:
    """Fill `action`, and return its first number."""
    for index in range(len(features)):
        values[(index + 1) * LANES] = encode(features[index], scaling[index, 0], scaling[index, 1])
    forward(program, weights, False, True, values)
    decode(plan, values[outputs_at(program) :], 1, action)
    return float(action[0])


@kernel
def _encode_rows(rows: Array, scaling: Array) -> Array:
    inputs = np.empty((rows.shape[1], rows.shape[0]), np.float32)
    for index in range(len(inputs)):
        for row in range(len(rows)):
            inputs[index, row] = encode(rows[row, index], scaling[index, 0], scaling[index, 1])
    return inputs


@kernel
def _decode_rows(outputs: Array, plan: Array) -> Array:
    actions = np.empty((outputs.shape[1], len(plan)))
    given, decoded = np.empty(len(outputs) * LANES, np.float32), np.empty(len(plan) * LANES)
    for row in range(len(actions)):
        for output in range(len(outputs)):
            given[output * LANES] = outputs[output, row]
        decode(plan, given, 1, decoded)
        for number in range(len(plan)):
            actions[row, number] = decoded[number * LANES]
    return actions
