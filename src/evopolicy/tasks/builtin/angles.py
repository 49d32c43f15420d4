"""Sine and cosine for poles that are still standing. Unlike `math.sin`, a polynomial vectorises."""


def sin_cos(angle: float) -> tuple[float, float]:
    """Within 1e-9 up to 40 degrees."""
    square = angle * angle
    fourth = square * square
    sine = (1 - square * (1 / 6)) + fourth * ((1 / 120 - square * (1 / 5040)) + fourth * (1 / 362880))
    tail = (1 / 24 - square * (1 / 720)) + fourth * (1 / 40320 - square * (1 / 3628800))
    return angle * sine, (1 - square * 0.5) + fourth * tail
