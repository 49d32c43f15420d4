"""Arithmetic that never raises, as in IEEE 754. Python exports hold a copy of this file."""

import math
from array import array
from collections.abc import Sequence

inf, nan = math.inf, math.nan


def single(number: float) -> float:
    """The nearest float32."""
    return array("f", (number,))[0]


def layer(
    weights: Sequence[Sequence[float]], precision: str, starts: Sequence[float], inputs: Sequence[float]
) -> Sequence[float]:
    """Weighted sums, rounded after each term as a fused multiply-add of that precision rounds them."""
    totals = array(precision, starts)
    for unit, row in enumerate(weights):
        for position, weight in enumerate(row):
            totals[unit] += weight * inputs[position]
    return totals


def divide(top: float, bottom: float) -> float:
    return top / bottom if bottom else top * math.copysign(inf, bottom)


def floor(number: float) -> float:
    return float(math.floor(number)) if math.isfinite(number) else number


def exp(number: float) -> float:
    return inf if number > 709.782712893384 else math.exp(number)


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except ValueError, OverflowError:
        return nan if base < 0 and exponent % 1 else -inf if base < 0 and exponent % 2 else inf


def remainder(top: float, bottom: float) -> float:
    return math.fmod(top, bottom) if bottom and math.isfinite(top) else nan
