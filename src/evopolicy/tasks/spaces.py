"""Gymnasium's spaces in a form that can be saved, and how they meet a network's inputs and outputs."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from evopolicy.errors import InputError
from evopolicy.runs.record import Array, Record

Member: TypeAlias = int | Array | dict[str | int, "Member"] | tuple["Member", ...]
"""An observation or an action, as Gymnasium passes it."""

IMAGE_SIDE = 16
_IMAGE_FROM = 1024  # a Box with two or more axes and more entries than this is an image


class Space(Record):
    """A leaf holds an array (or, for Discrete, a number); "dict" and "tuple" hold other spaces."""

    kind: Literal["box", "choice", "binary", "dict", "tuple"]
    dtype: str = "float64"
    low: Array | None = None  # in the leaf's shape; for a choice, its first and last value
    high: Array | None = None
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()

    @staticmethod
    def of(space: spaces.Space[Any]) -> "Space":
        match space:
            case spaces.Dict():
                return Space(
                    kind="dict", keys=tuple(space.keys()), parts=tuple(map(Space.of, space.values()))
                )
            case spaces.Tuple():
                return Space(kind="tuple", keys=tuple(range(len(space))), parts=tuple(map(Space.of, space)))
            case spaces.Box():
                return _leaf("box", space, space.low, space.high)
            case spaces.Discrete():
                return _leaf("choice", space, space.start, space.start + space.n - 1)
            case spaces.MultiDiscrete():
                return _leaf("choice", space, space.start, space.start + space.nvec - 1)
            case spaces.MultiBinary():
                return _leaf("binary", space, np.zeros(space.shape), np.ones(space.shape))
        raise InputError(
            f"The space {space} is not supported. Wrap the environment so that it uses Box, Discrete, "
            "MultiDiscrete, MultiBinary, Dict or Tuple."
        )

    @property
    def bounds(self) -> tuple[Array, Array]:
        assert self.low is not None and self.high is not None
        return self.low, self.high

    @property
    def is_image(self) -> bool:
        return self.kind == "box" and self.bounds[0].ndim >= 2 and self.bounds[0].size > _IMAGE_FROM

    @property
    def width(self) -> int:
        """How many inputs or outputs of a network it takes."""
        if self.low is None:
            return sum(part.width for part in self.parts)
        if self.kind == "choice":
            return int((self.bounds[1] - self.low + 1).sum())
        return scaled_down(self.low).size if self.is_image else self.low.size

    def leaves(self) -> Iterator["Space"]:
        if self.low is not None:
            yield self
        for part in self.parts:
            yield from part.leaves()

    def features(self, value: Any) -> Array:
        """A member of the space as a flat array: choices one-hot, images grey and scaled down."""
        if self.low is None:
            return np.concatenate(
                [part.features(value[key]) for key, part in zip(self.keys, self.parts, strict=True)]
            )
        low, high = self.bounds
        value = np.asarray(value)
        if value.size != low.size:
            raise InputError(f"An observation must have the shape {low.shape}, but has {value.shape}.")
        if self.kind != "choice":
            return (scaled_down(value.reshape(low.shape)) if self.is_image else value).ravel()
        choices = zip(value.ravel(), low.ravel(), high.ravel(), strict=True)
        return np.concatenate([np.arange(first, last + 1) == chosen for chosen, first, last in choices])

    def example(self) -> Member:
        return self.member(np.concatenate([np.clip(0, *leaf.bounds).ravel() for leaf in self.leaves()]))

    def member(self, numbers: Array) -> Member:
        """The member of the space whose leaves hold these flat `numbers`."""
        if self.low is not None:
            if self.kind == "choice" and not self.low.shape:
                return int(numbers[0])
            return numbers.astype(self.dtype).reshape(self.low.shape)
        ends = np.cumsum([sum(leaf.bounds[0].size for leaf in part.leaves()) for part in self.parts])
        members = [
            part.member(share) for part, share in zip(self.parts, np.split(numbers, ends[:-1]), strict=True)
        ]
        return dict(zip(self.keys, members, strict=True)) if self.kind == "dict" else tuple(members)


def _leaf(kind: Any, space: spaces.Space[Any], low: Any, high: Any) -> Space:
    return Space(
        kind=kind, dtype=str(space.dtype), low=np.array(low, np.float64), high=np.array(high, np.float64)
    )


def scaled_down(image: Array) -> Array:
    """Average the two longest axes down to IMAGE_SIDE blocks, and colour to grey. Stacked frames stay."""
    spatial = np.sort(np.argsort(image.shape, kind="stable")[-2:])
    for axis in spatial:
        blocks = np.array_split(image, min(IMAGE_SIDE, image.shape[axis]), axis)
        image = np.stack([block.mean(axis, np.float32) for block in blocks], axis)
    is_colour = image.shape[-1] == 3 and image.ndim - 1 not in spatial
    return image.mean(axis=-1) if is_colour else image
