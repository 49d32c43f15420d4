"""Streams of random numbers that any kernel can draw from."""

import math

import numpy as np
from numpy.random import Generator

from evopolicy.compiled.kernel import borrowing, lean
from evopolicy.runs.record import Array

_BITS = 52
_MASK = (1 << _BITS) - 1


def draw_seeds(count: int, rng: Generator) -> Array:
    """Starts for `count` streams. A stream is a one-element float64 array that holds a whole number."""
    return rng.integers(_MASK, size=count).astype(np.float64)


@borrowing
def uniform(rng: Array, low: float, high: float) -> float:
    """The stream's next number in [low, high): SplitMix on 52 bits, which a float64 holds exactly."""
    bits = (int(rng[0]) + 0x9E3779B97F4A7) & _MASK
    rng[0] = bits
    bits = ((bits ^ (bits >> 25)) * 0x8476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 23)) * 0x049BB133111EB) & _MASK
    return low + (high - low) * ((bits ^ (bits >> 26)) / (1 << _BITS))


@borrowing
def below(rng: Array, count: int) -> int:
    """A whole number from 0 to count - 1."""
    return int(uniform(rng, 0.0, 1.0) * count)


@borrowing
def chance(rng: Array, probability: float) -> bool:
    return uniform(rng, 0.0, 1.0) < probability


@lean
def normal(rng: Array) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(rng, 0.0, 1.0)))
    return radius * math.cos(uniform(rng, 0.0, math.tau))
