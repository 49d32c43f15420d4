import numpy as np
import pytest

from evopolicy.predictors.rio import fit_rio

NOISES = {
    "normal": lambda rng, x: rng.normal(0, 0.3, len(x)),
    "skewed": lambda rng, x: rng.exponential(1, len(x)) - 1,
    "growing": lambda rng, x: rng.normal(0, np.exp(x / 2)),
}


def sample(noise, rows, seed):
    """The predictor says x, and misses a wave in the second input."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-2, 2, (2, rows))
    mean = inputs[0] + np.sin(inputs[1])
    return inputs, mean, mean + NOISES[noise](rng, inputs[0])


@pytest.mark.parametrize("noise", NOISES)
def test_rio_corrects_the_predictor_and_covers_nine_in_ten(noise):
    inputs, _, outcomes = sample(noise, 4000, seed=0)
    rio = fit_rio(inputs, inputs[0], outcomes, (-np.inf, np.inf))
    inputs, mean, outcomes = sample(noise, 20_000, seed=1)
    expected, low, high = rio.intervals(inputs, inputs[0])
    assert np.std(expected - mean) < 0.15  # the predictor alone is off by 0.77
    covered = (low <= outcomes) & (outcomes <= high)
    for half in (inputs[0] < 0, inputs[0] > 0):
        assert 0.87 < covered[half].mean() < 0.93
