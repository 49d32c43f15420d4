"""What the user is told when their input cannot be used."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; the command exits with status 2."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """`'a', 'b' and 3 more`."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    spellings = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), spellings, n=1)
    if nearest:
        return InputError(f"There is no {what} {name!r}. Did you mean {spellings[nearest[0]]!r}?")
    return InputError(f"There is no {what} {name!r}. Choose from {listed(spellings.values())}.")


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    """Refuse a setting outside [low, high]. None means that it was not given."""
    if value is not None and not low <= value <= high:
        raise InputError(f"{name} must be between {low:,} and {high:,}, but is {value:,}.")
