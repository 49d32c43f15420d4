"""Gymnasium's spaces in a form that can be saved, and how they meet a network's inputs and outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from evopolicy.compiled.kernel import borrowing
from evopolicy.compiled.lanes import LANES
from evopolicy.errors import InputError
from evopolicy.runs.record import Array, Record

type Member = int | Array | dict[str | int, Member] | tuple[Member, ...]
"""An observation or an action, as Gymnasium passes it."""

MASK = "action_mask"  # its key, in an observation or in the info beside one
IMAGE_SIDE = 16
_IMAGE_FROM = 1024  # a Box with two or more axes and more entries than this is an image
INPUT_LIMIT = np.float32(1e6)
_ZERO = np.float32(0.0)
_SPREAD = 2.0  # root mean squares, within which most values of an input lie
# How one number of an action is read from the outputs.
CHOICE, SWITCH, SPAN, WHOLE_SPAN, OPEN = range(5)


class Space(Record):
    """A leaf holds an array (or, for Discrete, a number); "dict" and "tuple" hold other spaces."""

    kind: Literal["box", "choice", "binary", "dict", "tuple"]
    dtype: str = "float64"
    low: Array | None = None  # in the leaf's shape; for a choice, its first and last value
    high: Array | None = None
    keys: tuple[str | int, ...] = ()
    parts: tuple[Space, ...] = ()

    @staticmethod
    def of(space: spaces.Space[Any]) -> Space:
        match space:
            case spaces.Dict():
                return Space(kind="dict", keys=tuple(space), parts=tuple(map(Space.of, space.values())))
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

    def leaves(self) -> Iterator[Space]:
        if self.low is not None:
            yield self
        for part in self.parts:
            yield from part.leaves()

    def by_leaf(self, features: Array) -> Iterator[tuple[Space, Array]]:
        """Each leaf with its columns of `features` (rows, width)."""
        ends = np.cumsum([leaf.width for leaf in self.leaves()])
        return zip(self.leaves(), np.split(features, ends[:-1], axis=1), strict=True)

    def features(self, value: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Array:
        """A member of the space as a flat array: choices one-hot, images grey and scaled down.

        With `batch`, the arrays have those axes first. `xp` is NumPy or `jax.numpy`.
        """
        if self.low is None:
            parts = zip(self.keys, self.parts, strict=True)
            return xp.concatenate([part.features(value[key], batch, xp) for key, part in parts], axis=-1)
        low, high = self.bounds
        value = xp.asarray(value)
        if value.size != math.prod(batch) * low.size:
            found = value.shape[len(batch) :]
            raise InputError(f"An observation must have the shape {low.shape}, but has {found}.")
        if self.is_image:
            value = scaled_down(value.reshape(*batch, *low.shape), len(batch), xp)
        value = value.reshape(*batch, -1)
        if self.kind != "choice":
            return value
        ends = enumerate(zip(low.ravel(), high.ravel(), strict=True))
        return xp.concatenate([value[..., n : n + 1] == np.arange(a, b + 1) for n, (a, b) in ends], axis=-1)

    def allowed(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Array:
        """An action mask as booleans, one an output. A MultiDiscrete's may be a tuple, with one array a choice."""
        if self.kind != "choice":
            raise InputError("An action mask needs actions that are Discrete or MultiDiscrete.")
        if batch and getattr(mask, "dtype", None) == np.dtype(object):  # tuples, in a vector's info
            return np.array([self.allowed(each) for each in mask])
        parts = mask if isinstance(mask, tuple) else [mask]
        mask = xp.concatenate([xp.asarray(part).reshape(*batch, -1) for part in parts], axis=-1)
        if mask.shape[-1] != self.width:
            raise InputError(
                f"An action mask needs {self.width} entries, one an option, not {mask.shape[-1]}."
            )
        return mask != 0

    def drawn(self, mask: Any, rng: np.random.Generator) -> Array:
        """The numbers of a random action among those that a mask allows."""
        scores, (low, high) = self.allowed(mask) * rng.uniform(1, 2, self.width), self.bounds
        by_choice = np.split(scores, np.cumsum(high - low + 1, dtype=int)[:-1])
        return low.ravel() + [each.argmax() for each in by_choice]

    def example(self) -> Member:
        return self.member(np.concatenate([np.clip(0, *leaf.bounds).ravel() for leaf in self.leaves()]))

    def member(self, numbers: Array, xp: Any = np) -> Any:
        """The member of the space whose leaves hold these flat `numbers`, or a batch of them for more axes."""
        if self.low is not None:
            if self.kind == "choice" and not self.low.shape and numbers.ndim == 1:
                return int(numbers[0])
            dtype = self.dtype if xp is np else self.dtype.replace("64", "32")  # JAX seldom has 64 bits
            return numbers.astype(dtype).reshape(numbers.shape[:-1] + self.low.shape)
        ends = np.cumsum([sum(leaf.bounds[0].size for leaf in part.leaves()) for part in self.parts])
        pieces = zip(self.parts, xp.split(numbers, ends[:-1], axis=-1), strict=True)
        members = (part.member(piece, xp) for part, piece in pieces)
        return dict(zip(self.keys, members, strict=True)) if self.kind == "dict" else tuple(members)


def mask_of(observation: Any, info: Any) -> Any:
    """The action mask that comes with an observation, if one does."""
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    return info.get(MASK) if info and isinstance(info, Mapping) else None


def _leaf(kind: Any, space: spaces.Space[Any], low: Any, high: Any) -> Space:
    return Space(kind=kind, dtype=str(space.dtype), low=np.array(low, float), high=np.array(high, float))


def scaled_down(image: Array, batch_axes: int = 0, xp: Any = np) -> Array:
    """Average the two longest axes down to IMAGE_SIDE blocks, and colour to grey. Stacked frames stay."""
    spatial = batch_axes + np.sort(np.argsort(image.shape[batch_axes:], kind="stable")[-2:])
    for axis in spatial.tolist():
        blocks = xp.array_split(image, min(IMAGE_SIDE, image.shape[axis]), axis)
        image = xp.stack([block.mean(axis, np.float32) for block in blocks], axis)
    is_colour = image.shape[-1] == 3 and image.ndim - 1 not in spatial
    return image.mean(axis=-1) if is_colour else image


class Coding(Record):
    """An input is (feature - centre) x scale, within INPUT_LIMIT, and 0 for NaN."""

    observations: Space
    actions: Space
    scaling: Array  # float32 (inputs, 2): centre and scale
    plan: Array  # (action numbers, 3): how it is read, its least and its greatest value
    masked: bool = False  # whether the task gave action masks, which its policies therefore count on

    @staticmethod
    def of(observations: Space, actions: Space, seen: Sequence[Any] = ()) -> Coding:
        """With observations `seen`, the inputs are normalised so that most of those fall within [-1, 1]."""
        scaling = np.tile(np.array([0, 1], np.float32), (observations.width, 1))
        if len(seen):
            features = np.nan_to_num(np.array(seen, np.float64), posinf=0, neginf=0)
            scaling[:] = np.concatenate([_scaling(*leaf) for leaf in observations.by_leaf(features)])
        plan = np.array([row for leaf in actions.leaves() for row in _plan(leaf)], np.float64)
        return Coding(observations=observations, actions=actions, scaling=scaling, plan=plan)

    @property
    def inputs(self) -> int:
        return len(self.scaling)

    @property
    def outputs(self) -> int:
        choices = self.plan[self.plan[:, 0] == CHOICE]
        return len(self.plan) + int((choices[:, 2] - choices[:, 1]).sum())


def _scaling(leaf: Space, features: Array) -> Array:
    least, most = features.min(axis=0), features.max(axis=0)
    if leaf.is_image:
        # One scale for all pixels: one that has not changed yet must not be blown up when it does.
        centre, reach = features.mean(axis=0), np.full(len(least), np.ptp(features))
    else:
        # Zero often means upright, still or on target, so it stays in place unless it is far from all seen.
        far = np.minimum(np.abs(least), np.abs(most)) > 2 * (most - least)
        centre = np.where(far & (least * most > 0) & (most > least), (least + most) / 2, 0.0)
        reach = np.abs(features - centre).max(axis=0)
        if leaf.kind == "box":
            # By its usual size: one spike must not mute an input, and a rare signal must be able to decide.
            reach = np.minimum(reach, _SPREAD * np.sqrt(np.mean((features - centre) ** 2, axis=0)))
    return np.stack([centre, 1 / np.where(reach > 1e-12, reach, 1.0)], axis=1)


def _plan(leaf: Space) -> list[tuple[int, float, float]]:
    def reading(low: float, high: float) -> int:
        if leaf.kind != "box":
            return CHOICE if leaf.kind == "choice" else SWITCH
        if high - low > 1e15:
            return OPEN
        return SPAN if np.issubdtype(leaf.dtype, np.floating) else WHOLE_SPAN

    bounds = zip(*(side.ravel().tolist() for side in leaf.bounds), strict=True)
    return [(reading(low, high), low, high) for low, high in bounds]


@borrowing
def encode(feature: float, centre: float, scale: float) -> float | np.float32:
    value = (np.float32(feature) - centre) * scale
    return min(max(value, -INPUT_LIMIT), INPUT_LIMIT) if value == value else _ZERO


@borrowing
def decode(plan: Array, outputs: Array, lanes: int, actions: Array) -> None:
    """Fill the first `lanes` of `actions` from `outputs`. Both are flat, with LANES entries a row."""
    at = 0
    for number in range(len(plan)):
        reading, low, high = plan[number, 0], plan[number, 1], plan[number, 2]
        given, action = outputs[at:], actions[number * LANES :]
        width = int(high - low) + 1 if reading == CHOICE else 1
        at += width * LANES
        if reading == CHOICE:
            for lane in range(lanes):
                best, largest = 0, given[lane]
                for option in range(1, width):
                    output = given[option * LANES + lane]
                    best, largest = (option, output) if output > largest else (best, largest)
                action[lane] = low + best
        elif reading == SWITCH:
            for lane in range(lanes):
                action[lane] = given[lane] > 0
        else:
            middle, half = (0.0, 1.0) if reading == OPEN else ((low + high) / 2, (high - low) / 2)
            for lane in range(lanes):
                value = min(max(middle + half * given[lane], low), high)
                # Rounded to float32, as a Box would hand it to the task.
                rounded = min(max(np.float32(value), low), high)
                action[lane] = np.rint(value) if reading == WHOLE_SPAN else rounded
