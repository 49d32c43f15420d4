"""A task's policy as Python."""

from evopolicy.exports.python import Writer, module
from evopolicy.exports.task_program import TaskProgram

_TASK_HEAD = '''"""Policy {policy}, exported by evopolicy. It needs only NumPy.

act(observation, state) -> the action and the next state; an episode starts from INITIAL_STATE
Policy()                -> the same as an object, with reset() and act(observation)
"""
'''
_TASK_TAIL = """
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
    tail = _TASK_TAIL.format(
        body=writer.body, numbers=writer.listed(program.numbers), state=writer.listed(program.state)
    )
    constants = {
        "OBSERVATIONS": program.observations,
        "ACTIONS": program.actions,
        "INITIAL_STATE": (0.0,) * len(program.state),
    }
    return module(
        _TASK_HEAD.format(policy=policy), ["arithmetic", "members"], constants | writer.tables, tail
    )
