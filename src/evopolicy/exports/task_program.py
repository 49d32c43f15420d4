"""One step of a task's policy as a program: `tasks.coding` around a genome, with its memory as explicit state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evopolicy.exports import program as ops
from evopolicy.exports.contexts import Nullable
from evopolicy.exports.genomes import network_outputs, remembered, rule_actions
from evopolicy.exports.program import FALSE, Value, clip, single, value_of, where
from evopolicy.exports.table_program import outputs_for
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.runs.record import Array, Arrays
from evopolicy.tasks.coding import CHOICE, INPUT_LIMIT, MASK, OPEN, SWITCH, WHOLE_SPAN, Space, scaled_down

_FORBIDDEN = -3e38  # below any output


class TaskProgram(NamedTuple):
    observations: dict[str, Any]  # the spaces, as the plain data that `members` reads
    actions: dict[str, Any]
    numbers: list[Value]  # of the action
    state: list[Value]  # for the next step; all 0 before the first
    options: int  # the entries of an action mask, which follow the observation's features; 0 without one


def task_program(policy: TaskPolicy) -> TaskProgram:
    coding, genome, inputs = policy.coding, policy.genome, []
    for position, (centre, scale) in enumerate(coding.scaling):
        feature = single(ops.node("feature", "number", detail=position))
        scaled = single(clip(single(feature - centre) * scale, -float(INPUT_LIMIT), float(INPUT_LIMIT)))
        inputs.append(where(ops.is_nan(feature), 0, scaled))
    if rules := as_rules(genome):
        outputs, state = _rules(rules, policy.individual, inputs)
    else:
        outputs, state = network_outputs(genome, policy.individual, inputs, stateful=True)
    options = coding.outputs if coding.masked or MASK in coding.observations.keys else 0
    if options:
        mask = (ops.node("feature", "number", detail=coding.inputs + option) for option in range(options))
        outputs = [where(on > 0, output, _FORBIDDEN) for on, output in zip(mask, outputs, strict=True)]
    numbers = _decode(coding.plan, outputs)
    return TaskProgram(_plain(coding.observations), _plain(coding.actions), numbers, state, options)


def _plain(space: Space) -> dict[str, Any]:
    if space.low is None:
        return {"kind": space.kind, "parts": dict(zip(space.keys, map(_plain, space.parts), strict=True))}
    low, high = space.bounds
    leaf: dict[str, Any] = {"kind": space.kind, "shape": low.shape, "dtype": space.dtype}
    if space.kind == "choice":
        leaf["options"] = [(int(a), int(b) + 1) for a, b in zip(low.flat, high.flat, strict=True)]
    if space.is_image:
        # An axis of colours is the last, and becomes one block.
        counts = zip(low.shape, [*scaled_down(low).shape, 1], strict=False)
        leaf["blocks"] = [(axis, count) for axis, (size, count) in enumerate(counts) if count < size]
    return leaf


def _rules(genome: RulesGenome, individual: Arrays, inputs: list[Value]) -> tuple[list[Value], list[Value]]:
    """The state is how many earlier steps are known, then their inputs, the latest first."""
    lags = genome.vocabulary.lags
    steps = [*inputs, *(remembered(1 + place) for place in range(lags * len(inputs)))]

    def read(column: int, lag: int) -> Nullable:
        return Nullable(steps[lag * len(inputs) + column], remembered(0) < lag if lag else FALSE, "number")

    # A choice comes as its level's position, and a Discrete need not start at 0.
    pairs = zip(rule_actions(genome, individual, read), genome.vocabulary.space.actions, strict=True)
    said = [number + action.low if action.kind == "choice" else number for number, action in pairs]
    state = [ops.least(remembered(0) + 1, lags), *steps[: -len(inputs)]] if lags else []
    return outputs_for(genome.vocabulary.space, said), state


def _decode(plan: Array, outputs: Sequence[Value]) -> list[Value]:
    numbers, waiting = [], iter(outputs)
    for reading, low, high in plan.tolist():
        first = next(waiting)
        if reading == CHOICE:
            best = value_of(low)
            for option in range(1, int(high - low) + 1):
                larger = (output := next(waiting)) > first
                best, first = where(larger, low + option, best), where(larger, output, first)
            numbers.append(best)
        elif reading == SWITCH:
            numbers.append(where(first > 0, 1, 0))
        else:
            scaled = first if reading == OPEN else (low + high) / 2 + (high - low) / 2 * first
            amount = clip(scaled, low, high)
            whole = reading == WHOLE_SPAN
            numbers.append(ops.nearest_whole(amount) if whole else clip(single(amount), low, high))
    return numbers
