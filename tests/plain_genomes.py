"""Every kind of genome on the same inputs and outputs, each with a plain reading of what it should compute."""

import operator
from dataclasses import dataclass

import numpy as np
from plain_networks import PlainNetwork

from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.description import describe
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import Column, Vocabulary
from evopolicy.search.parts import Genome

KINDS = ("dense", "graph", "rules", "custom")
_SIGNS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


@dataclass
class Linear(Genome):
    """As a user would write one."""

    inputs: int = 1
    outputs: int = 1

    def create(self, count, rng):
        return {"matrix": rng.standard_normal((count, self.outputs, self.inputs), np.float32)}

    def breed(self, population, parents, rng):
        return {"matrix": population["matrix"][parents[:, 0]] + self.create(len(parents), rng)["matrix"] / 10}

    def act(self, population, observations, state=None):
        return population["matrix"] @ observations


def genome_of(kind, inputs, space):
    """The graph and the rules have memory."""
    if kind == "rules":
        columns = tuple(
            Column(name=f"x{index}", cuts=(-0.5, -0.02, 0.0, 0.02, 0.5)) for index in range(inputs)
        )
        return RulesGenome(vocabulary=Vocabulary(columns=columns, space=space, lags=1))
    if kind == "graph":
        return GraphGenome(inputs=inputs, outputs=space.outputs, recurrent=True)
    if kind == "dense":
        return DenseGenome(inputs=inputs, outputs=space.outputs, units=3)
    return Linear(inputs, space.outputs)


def bred(genome, count=5, seed=0):
    rng = np.random.default_rng(seed)
    population = genome.create(count, rng)
    for _ in range(10):
        population = genome.breed(population, rng.integers(count, size=(count, 2)), rng)
    return population


def plain_policy(genome, population, index):
    """A function from one step's inputs to one individual's outputs, in plain Python. It keeps its memory."""
    individual = genome.take(population, np.array([index]))
    match genome:
        case Linear():
            return lambda inputs: individual["matrix"][0].astype(float) @ inputs
        case DenseGenome():
            return lambda inputs: _dense(individual["hidden"][0], individual["output"][0], inputs)
        case GraphGenome():
            return PlainNetwork(describe(genome.graphs(individual))).step
    return _rules(genome.unpack(individual)[0], genome.vocabulary)


def _dense(hidden, output, inputs):
    sums = np.clip(hidden @ np.append(inputs, 1.0), -3, 3)
    return output @ np.append(sums * (27 + sums**2) / (27 + 9 * sums**2), 1.0)


def _rules(rule_set, vocabulary):
    steps, space = [np.full(len(vocabulary.columns), np.nan)], vocabulary.space

    def holds(condition):
        left, right = (
            steps[-1 - side.lag][side.column] ** side.power if side else 0.0
            for side in (condition.left, condition.right)
        )
        return not np.isnan(left + right) and _SIGNS[condition.test](
            left, condition.factor * right + condition.value
        )

    def step(inputs):
        steps.append(np.array(inputs, float))
        actions = np.empty((len(space.actions), 1))
        for rule_list in rule_set:
            then = next(rule.then for rule in rule_list.rules if all(map(holds, rule.conditions)))
            actions[list(rule_list.actions), 0] = then.numbers
            for action, column, factor in then.addends:
                actions[action] += factor * steps[-1][column]
        return space.outputs_for(actions.clip(*space.bounds[:, :, None]))[:, 0]

    return step
