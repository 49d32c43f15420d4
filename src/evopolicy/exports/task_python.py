"""A task's policy as Python."""

from typing import Any

from evopolicy.exports.python import Writer, module
from evopolicy.exports.task_program import TaskProgram
from evopolicy.tasks.spaces import Space, scaled_down

_HEAD = '''"""Policy {policy}, exported by evopolicy. It needs only NumPy.

act(observation, state) -> the action and the next state; an episode starts from INITIAL_STATE
Policy()                -> the same as an object, with reset() and act(observation)
"""
'''
_TAIL = """
def act(observation: Any, state: Sequence[float] = INITIAL_STATE) -> tuple[Any, tuple[float, ...]]:
    feature = features_of(OBSERVATIONS, observation)
{body}
    return member_of(ACTIONS, iter({numbers})), {state}


class Policy:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.state = INITIAL_STATE

    def act(self, observation: Any) -> Any:
        action, self.state = act(observation, self.state)
        return action
"""


def task_as_python(program: TaskProgram, policy: str) -> bytes:
    writer = Writer([*program.numbers, *program.state])
    tail = _TAIL.format(
        body=writer.body, numbers=writer.listed(program.numbers), state=writer.listed(program.state)
    )
    constants = {
        "OBSERVATIONS": described(program.coding.observations),
        "ACTIONS": described(program.coding.actions),
        "INITIAL_STATE": (0.0,) * len(program.state),
    }
    return module(_HEAD.format(policy=policy), ["arithmetic", "members"], constants | writer.tables, tail)


def described(space: Space) -> dict[str, Any]:
    """A space as the plain data that `members` reads."""
    if space.low is None:
        return {"kind": space.kind, "parts": dict(zip(space.keys, map(described, space.parts), strict=True))}
    low, high = space.bounds
    leaf: dict[str, Any] = {"kind": space.kind, "shape": low.shape, "dtype": space.dtype}
    if space.kind == "choice":
        leaf["options"] = [
            (int(first), int(last) + 1) for first, last in zip(low.flat, high.flat, strict=True)
        ]
    if space.is_image:
        # An axis of colours is the last, and becomes one block.
        counts = zip(low.shape, [*scaled_down(low).shape, 1], strict=False)
        leaf["blocks"] = [(axis, count) for axis, (size, count) in enumerate(counts) if count < size]
    return leaf
