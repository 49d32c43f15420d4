"""What every genome owes the rest, checked against plain Python."""

import gymnasium
import numpy as np
import pytest
from plain_genomes import KINDS, Linear, bred, genome_of, plain_policy

from evopolicy import InputError
from evopolicy.exports.python import task_as_python
from evopolicy.exports.task_program import task_program
from evopolicy.policies.task_policy import TaskPolicies
from evopolicy.policies.task_rules import task_vocabulary
from evopolicy.runs.record import pack, unpack
from evopolicy.tasks.coding import Coding, Space

CODING = Coding.of(*(Space.of(gymnasium.spaces.Box(-1, 1, (size,))) for size in (3, 2)))
COUNT = 5


@pytest.fixture(params=KINDS, scope="module")
def genome(request):
    return genome_of(request.param, 3, task_vocabulary("", CODING).space)


@pytest.fixture(scope="module")
def population(genome):
    return bred(genome, COUNT)


def random_inputs(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shared", [True, False])
def test_it_acts_as_plain_python_does_over_several_steps(genome, population, shared):
    steps, state = random_inputs(3, 1 if shared else COUNT, 3, 70), {}
    outputs = np.array([genome.act(population, seen[0] if shared else seen, state) for seen in steps])
    assert (outputs.shape, outputs.dtype) == ((3, COUNT, 2, 70), np.float32)
    for index in range(COUNT):
        for row in (0, 63, 69):
            plain = plain_policy(genome, population, index)
            expected = [plain(seen[0 if shared else index, :, row]) for seen in steps]
            np.testing.assert_allclose(outputs[:, index, :, row], expected, atol=1e-4)


def test_observations_of_another_shape_are_refused(genome, population):
    for shape in ((4, 8), (COUNT + 1, 3, 8)):
        with pytest.raises(ValueError):
            genome.act(population, random_inputs(*shape))


def test_taking_and_joining_keep_each_individual(genome, population):
    seen, order = random_inputs(3, 20), np.array([4, 0, 0, 2])
    mixed = genome.join([genome.take(population, order[:1]), genome.take(population, order[1:])])
    assert (genome.count(population), genome.count(mixed)) == (COUNT, 4)
    np.testing.assert_array_equal(genome.act(mixed, seen), genome.act(population, seen)[order])
    np.testing.assert_array_equal(genome.sizes(mixed), genome.sizes(population)[order])


def test_breeding_follows_the_seed_and_spares_the_parents(genome, population):
    before, parents = genome.weights(population).copy(), np.array([[0, 1], [3, 3], [2, 0]])
    first, again = (genome.breed(population, parents, np.random.default_rng(2)) for _ in range(2))
    assert genome.count(first) == 3
    np.testing.assert_equal(first, again)
    np.testing.assert_array_equal(genome.weights(population), before)


def test_weights_go_out_and_come_back(genome, population):
    individuals, seen = [genome.take(population, np.array([i])) for i in range(COUNT)], random_inputs(3, 200)
    np.testing.assert_array_equal(
        genome.weights(population), np.concatenate([*map(genome.weights, individuals)])
    )
    individual = max(individuals, key=lambda one: len(genome.weights(one)))
    weights = genome.weights(individual) + np.array([[0], [0.5]], np.float32)
    copies = genome.reweighted(individual, weights)
    np.testing.assert_array_equal(genome.weights(copies), weights.ravel())
    same, moved = genome.act(copies, seen)
    np.testing.assert_array_equal(same, genome.act(individual, seen)[0])
    assert (same != moved).any()


def test_its_policies_act_after_saving_and_exporting(genome, population):
    policies, steps = TaskPolicies(genome=genome, population=population, coding=CODING), random_inputs(6, 3)
    opened = unpack(TaskPolicies, *pack(policies))
    agents = [policies.policy(1)]
    if isinstance(genome, Linear):
        with pytest.raises(InputError, match="Linear is your own code"):
            opened.policy(1)
        with pytest.raises(InputError, match="Linear cannot be exported"):
            task_program(agents[0])
        opened = opened.with_genome(genome)
    else:
        exec(task_as_python(task_program(agents[0]), "p01"), exported := {})
        agents.append(exported["Policy"]())
    plain = plain_policy(genome, population, 1)
    expected = np.clip([plain(seen) for seen in steps], -1, 1)
    for agent in [*agents, opened.policy(1)]:
        np.testing.assert_allclose([agent.act(seen) for seen in steps], expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_damaged_arrays_are_refused(kind):
    genome = genome_of(kind, 3, task_vocabulary("", CODING).space)
    population = bred(genome)
    for name, array in population.items():
        with pytest.raises(ValueError, match="do not fit together"):
            genome.check(population | {name: array[..., :-1]})
