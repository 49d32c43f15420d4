"""Between a task's spaces and flat numbers. Python exports of a task's policy hold a copy of this file."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def features_of(space: Mapping[str, Any], value: Any) -> list[float]:
    """Choices are one-hot, and images are averaged in blocks."""
    if "parts" in space:
        return [number for key, part in space["parts"].items() for number in features_of(part, value[key])]
    array = np.asarray(value)
    if array.size != np.prod(space["shape"]):
        raise ValueError(f"An observation must have the shape {space['shape']}, but has {array.shape}.")
    if "options" in space:
        choices = zip(array.ravel().tolist(), space["options"])  # noqa: B905  (exports run on older Pythons)
        return [float(chosen == option) for chosen, ends in choices for option in range(*ends)]
    array = array.reshape(space["shape"])
    for axis, count in space.get("blocks", ()):
        array = np.stack([block.mean(axis, np.float32) for block in np.array_split(array, count, axis)], axis)
    return array.astype(float).ravel().tolist()


def allowed_by(mask: Any, observation: Any, options: int) -> list[float]:
    """1 for each of the `options` that the mask allows, or else the observation's own."""
    if mask is None and isinstance(observation, Mapping):
        mask = observation.get("action_mask")
    allowed = np.ones(options) if mask is None else np.hstack([np.ravel(part) for part in mask])
    if len(allowed) != options:
        raise ValueError(f"This policy takes an action mask of {options} entries, not {len(allowed)}.")
    return (allowed != 0).astype(float).tolist()


def member_of(space: Mapping[str, Any], numbers: Iterator[float]) -> object:
    if "parts" in space:
        parts = {key: member_of(part, numbers) for key, part in space["parts"].items()}
        return parts if space["kind"] == "dict" else tuple(parts.values())
    flat = np.array([next(numbers) for _ in range(int(np.prod(space["shape"])))]).astype(space["dtype"])
    return int(flat[0]) if "options" in space and not space["shape"] else flat.reshape(space["shape"])
