"""The one activation function: a rational stand-in for tanh that vectorises and exports exactly."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

SATURATION = np.float32(3.0)
_27, _9 = np.float32(27.0), np.float32(9.0)


def rational_tanh(clipped: Any) -> Any:
    """Within 0.024 of tanh, and exactly 1 with slope 0 at SATURATION, to which callers clip first.

    Plain arithmetic, so it serves scalars and lanes in kernels as well as NumPy and JAX arrays.
    """
    square = clipped * clipped
    return clipped * (square + _27) / (square * _9 + _27)


register_jitable(forceinline=True, error_model="numpy")(rational_tanh)
