"""SQL's ways to round a double, written once for NumPy's arrays and for the values of an export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_WHOLE = 2.0**52  # from here on a double has no fraction
_SPLITTER = 2.0**27 + 1


@dataclass(frozen=True)
class Rounding:
    """NaN stays NaN whichever way it compares."""

    floor: Callable[[Any], Any]
    where: Callable[[Any, Any, Any], Any]

    def to_digits(self, number: Any, digits: int, exact: bool) -> Any:
        """Halves go away from zero. The double 2.675 lies just below one, which ROUND sees but DECIMAL does not."""
        size, scale = abs(number), 10.0 ** abs(digits)
        scaled = size * scale if digits >= 0 else size / scale
        whole = self.floor(scaled)
        excess = scaled - whole - 0.5
        if exact and digits > 0:
            # What the product lost (Dekker 1971).
            wide = size * _SPLITTER
            high = wide - (wide - size)
            excess = excess + ((high * scale - scaled) + (size - high) * scale)
        whole = self.where(excess >= 0, whole + 1, whole)
        size = self.where(scaled >= _WHOLE, size, whole / scale if digits >= 0 else whole * scale)
        return self.where(number < 0, -size, size)

    def logarithm(self, top: Any, bottom: Any) -> Any:
        """The ratio of two natural logarithms, but whole for a power of the base: ln 1000 / ln 10 is below 3."""
        ratio = top / bottom
        whole = self.floor(ratio + 0.5)
        return self.where(abs(ratio - whole) <= 5e-16 * abs(whole), whole, ratio)
