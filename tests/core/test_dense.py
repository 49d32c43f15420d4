import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evopolicy.compiled import gradients
from evopolicy.compiled.layers import rational_tanh
from evopolicy.genomes.dense import DenseGenome


@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 7), st.integers(1, 200))
def test_the_compiled_pass_equals_plain_arithmetic(inputs, outputs, units, rows):
    rng, genome = np.random.default_rng(rows), DenseGenome(inputs=inputs, outputs=outputs, units=units)
    hidden, output = rng.normal(size=(3, units, inputs + 1)), rng.normal(size=(3, outputs, units + 1))
    observations = rng.normal(size=(inputs, rows))
    inner = np.clip(hidden[..., :-1] @ observations + hidden[..., -1:], -3, 3)
    expected = output[..., :-1] @ (inner * (27 + inner**2) / (27 + 9 * inner**2)) + output[..., -1:]
    np.testing.assert_allclose(
        genome.act(genome.from_layers(hidden, output), observations), expected, atol=2e-5
    )


def test_the_compiled_pass_equals_the_one_that_is_trained():
    rng, genome = np.random.default_rng(0), DenseGenome(inputs=6, outputs=3)
    population, observations = genome.create(1, rng), rng.normal(0, 3, (6, 100)).astype(np.float32)
    inner = gradients.squash(gradients.apply_layer(population["hidden"][0], observations.T))
    expected = gradients.apply_layer(population["output"][0], inner).T
    np.testing.assert_allclose(genome.act(population, observations)[0], expected, atol=1e-5)


def test_the_activation_is_near_tanh():
    values = np.linspace(-3, 3, 601)
    assert np.abs(rational_tanh(values) - np.tanh(values)).max() < 0.024


def test_the_published_start_and_operators():
    rng, genome = np.random.default_rng(0), DenseGenome(inputs=8, outputs=2, operators="paper")
    population = genome.create(1, rng)
    weights = population["hidden"][0, :, :-1]
    np.testing.assert_allclose(weights.T @ weights, np.eye(8), atol=1e-5)
    ratios = genome.breed(population, np.zeros((200, 2), int), rng)["hidden"] / population["hidden"]
    assert abs(np.mean(ratios != 1) - 0.1) < 0.01
    assert abs(ratios[ratios != 1].std() - 0.1) < 0.01
