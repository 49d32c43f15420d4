import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_networks import PlainNetwork, genomes, grown, on_a_path

from evopolicy.genomes.graph import gates, layout
from evopolicy.genomes.graph.description import describe
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.graph.layout import OUTPUT_DEPTH, depth_of, network_of, neuron_id
from evopolicy.genomes.graph.mutation import Mutations, acceptance
from evopolicy.runs.record import pack, unpack
from evopolicy.threads import use_threads

seeds = st.integers(0, 2**32)
RANDOM = {"layer_bias": False, "living": False, "gates": False, "prune": False, "varied": False}


def each(genome, population):
    return [genome.take(population, np.array([index])) for index in range(len(genome.sizes(population)))]


def children_of(genome, network, count, fitness, **more):
    parents = np.zeros((count, 2), int)
    return genome.breed(network, parents, np.random.default_rng(0), np.full((count, 2), fitness), **more)


@given(genomes, seeds, st.sampled_from([1, 3, 70]))
def test_compiled_networks_agree_with_a_plain_evaluation(genome, seed, rows):
    rng = np.random.default_rng(seed)
    population, state = grown(genome, 4, rng), {}
    plain = [PlainNetwork(describe(genome.graphs(network))) for network in each(genome, population)]
    for _ in range(4):
        observations = rng.uniform(-1, 1, (genome.inputs, rows)).astype(np.float32)
        expected = [network.step(observations[:, -1]) for network in plain]
        np.testing.assert_allclose(genome.act(population, observations, state)[:, :, -1], expected, atol=2e-3)


@given(genomes, seeds)
def test_breeding_keeps_networks_well_formed(genome, seed):
    for network in each(genome, grown(genome, 6, np.random.default_rng(seed))):
        links = [tuple(link) for link in network["links"].tolist()]
        assert links == sorted(set(links))
        genome.check(network)
        assert np.abs(network["weights"]).max(initial=0) <= genome.mutations.weight_limit
        targets = {target for target, _ in links}
        for target, source in links:
            assert source <= genome.inputs or network_of(source) == network_of(target)
            assert source in targets or depth_of(source) in (0, OUTPUT_DEPTH)
            assert genome.recurrent or depth_of(source) < depth_of(target)
        if genome.mutations.living:
            description = describe(genome.graphs(network))
            hidden = {index for index, neuron in enumerate(description.neurons) if neuron.output is None}
            assert hidden <= on_a_path(description)


@pytest.mark.parametrize("ensemble", [{}, {"networks": 2}, {"networks": 3, "ensemble": "bagging"}])
def test_a_dense_network_converts_to_the_same_function(ensemble):
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape) for shape in ((5, 7, 4), (5, 7), (5, 3, 7), (5, 3))]
    rows = rng.normal(size=(4, 200))
    sums = np.clip(layers[0] @ rows + layers[1][..., None], -3, 3)
    expected = layers[2] @ (sums * (27 + sums**2) / (27 + 9 * sums**2)) + layers[3][..., None]
    genome = GraphGenome(inputs=4, outputs=3, **ensemble)
    np.testing.assert_allclose(
        genome.act(genome.from_layers(np.dstack(layers[:2]), np.dstack(layers[2:])), rows),
        expected,
        atol=1e-5,
    )


def test_the_thread_count_changes_nothing():
    genome, results = GraphGenome(inputs=3, outputs=2, recurrent=True), []
    for threads in (1, 3):
        with use_threads(threads):
            population = grown(genome, 2500, np.random.default_rng(1), generations=4)
            results.append(population | {"acts": genome.act(population, np.ones((3, 130)))})
    assert all(np.array_equal(results[0][name], results[1][name]) for name in results[0])


def test_equation_one():
    rules = Mutations()
    assert acceptance(rules, 2, 4, 0.5) == 0.25
    assert acceptance(rules._replace(alpha=2.0, beta=3.0), 3, 4, 0.2) == pytest.approx(0.75**2 * 0.8**3)
    assert acceptance(rules, 4, 4, 1.0) == rules.floor


@pytest.mark.parametrize(("layer_bias", "expected"), [(False, 0.5), (True, 0.1)])
def test_a_fit_parent_gets_one_attempt_at_the_stated_chance(layer_bias, expected):
    genome = GraphGenome(inputs=3, outputs=1, mutations=Mutations(**RANDOM | {"layer_bias": layer_bias}))
    parent = genome.create(1, np.random.default_rng(0))
    children = each(genome, children_of(genome, parent, 3000, 0.9))
    changed = [not np.array_equal(child["weights"], parent["weights"]) for child in children]
    assert np.mean(changed) == pytest.approx(expected, abs=0.03)


def test_crossover_favours_the_fitter_parent_in_proportion():
    genome = GraphGenome(inputs=2000, outputs=1, mutations=Mutations(crossover=1.0))
    parents = genome.reweighted(
        genome.create(1, np.random.default_rng(0)), np.repeat([[1.0], [2.0]], 2000, 1)
    )
    child = genome.breed(
        parents, np.array([[0, 1]] * 5), np.random.default_rng(0), np.array([[0.9, 0.3]] * 5)
    )
    first, second = ((child["weights"] == value).sum() for value in (1, 2))
    assert first / (first + second) == pytest.approx(0.75, abs=0.02)


def test_ensembles_exchange_whole_networks():
    genome = GraphGenome(inputs=30, outputs=2, networks=2, mutations=Mutations(**RANDOM, crossover=1.0))
    parents = genome.reweighted(genome.create(1, np.random.default_rng(0)), np.repeat([[1.0], [2.0]], 60, 1))
    children = genome.breed(parents, np.array([[0, 1]] * 2000), np.random.default_rng(0), np.ones((2000, 2)))
    swapped = [child["weights"].tolist() == [1] * 30 + [2] * 30 for child in each(genome, children)]
    # Each network is a given parent's a quarter of the time, and half the children do not mutate.
    assert np.mean(swapped) == pytest.approx(1 / 32, abs=0.012)


def test_a_dead_neuron_is_revived_and_its_outgoing_weight_left_alone():
    hidden, output = neuron_id(0, 5, 0), neuron_id(0, OUTPUT_DEPTH, 0)
    network = layout.alike([(hidden, 0), (hidden, 1), (output, hidden)], np.array([[7.0, 7.0, 5.0]]))
    genome = GraphGenome(inputs=1, outputs=1, mutations=Mutations(**RANDOM | {"living": True}))
    watched = genome.watched(network, np.ones((3, 2), np.float32))
    assert watched["dead"].tolist() == [True, True, False]
    children = [
        child for child in each(genome, children_of(genome, watched, 600, 0.95)) if len(child["dead"]) == 3
    ]
    still_dead = [child["weights"][2] for child in children if child["dead"][0]]
    revived = [child["weights"][:2] for child in children if not child["dead"][0]]
    assert set(still_dead) == {5.0}
    assert len(revived) == pytest.approx(len(children) / 2, rel=0.15)
    assert np.abs(revived).max() < 2


def as_network(entry):
    last = entry["links"][-1, 0]
    links = [*entry["links"].tolist(), (neuron_id(0, OUTPUT_DEPTH, 0), last)]
    return layout.alike(links, np.append(entry["weights"], 1.0)[None])


TRUTHS = {"and": all, "or": any, "nand": lambda bits: not all(bits), "nor": lambda bits: not any(bits)}


@pytest.mark.parametrize(("kind", "inputs"), [*itertools.product(TRUTHS, (1, 2, 4)), ("xor", 2)])
def test_gates_have_their_truth_tables(kind, inputs):
    cases = list(itertools.product((0, 1), repeat=inputs))
    found = GraphGenome(inputs=inputs, outputs=1).act(as_network(gates.gate(kind, inputs)), np.array(cases).T)
    truth = TRUTHS.get(kind, lambda bits: bits[0] != bits[1])
    assert found.ravel().tolist() == [truth(bits) for bits in cases]


def test_a_sub_network_that_came_with_an_improvement_is_inserted_elsewhere():
    genome, rng = GraphGenome(inputs=3, outputs=1), np.random.default_rng(0)
    before, output = genome.create(1, rng), neuron_id(0, OUTPUT_DEPTH, 0)
    first, second = neuron_id(0, 10, 77), neuron_id(0, 20, 78)
    links = [(first, 0), (first, 3), (second, 2), (second, first), (output, second)]
    entry = genome.innovation(layout.alike(links, np.array([[0.125, 1.75, -2.25, 3.5, 4.0]])), before)
    assert sorted(entry["weights"]) == [-2.25, 0.125, 1.75, 3.5]
    assert genome.innovation(before, before) is None
    children = each(genome, children_of(genome, before, 4000, 0.0, learned=entry))
    assert any(set(entry["weights"]) <= set(child["weights"]) for child in children)


def test_overlap_is_shared_links_over_links_in_either():
    genome = GraphGenome(inputs=3, outputs=2, recurrent=True)
    population = grown(genome, 8, np.random.default_rng(0))
    sets = [set(map(tuple, network["links"].tolist())) for network in each(genome, population)]
    expected = [[len(one & other) / len(one | other) for other in sets] for one in sets]
    np.testing.assert_allclose(genome.overlap(population, population), expected)


def test_networks_grow_without_a_cap():
    genome = GraphGenome(inputs=2, outputs=1, mutations=Mutations(prune=False))
    population = grown(genome, 2, np.random.default_rng(0), generations=2500)
    assert genome.neurons(population).min() > 1000
    assert np.isfinite(genome.act(population, np.ones((2, 3)))).all()


def test_the_genome_survives_saving():
    genome = GraphGenome(inputs=3, outputs=2, networks=2, mutations=Mutations(alpha=0.3))
    assert unpack(GraphGenome, *pack(genome)) == genome
