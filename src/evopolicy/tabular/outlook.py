"""What to expect of an action in a context: each outcome with its interval, and each objective."""

from evopolicy.predictors.predictor import FittedPredictor, Inputs, Predictor
from evopolicy.predictors.rio import Rio
from evopolicy.runs.record import Array, Record
from evopolicy.tables.actions import with_actions
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.objectives import Goals


class Outlook(Record):
    goals: Goals
    predictor: FittedPredictor | None  # None where the user's own was used
    inputs: Inputs
    intervals: dict[str, Rio]  # by target
    pandas: bool | None = None  # whether the user's predictor and experts were given pandas frames

    def expect(self, predictor: Predictor, contexts: Contexts, actions: Array) -> dict[str, Array]:
        """Columns `expected_NAME`, and for outcomes `expected_NAME_low` and `_high`, for actions (actions, rows)."""
        space, names = self.inputs.space, self.goals.target_names
        inputs = self.inputs.plain(contexts, actions)
        columns: dict[str, Array] = {}
        expected = {}
        for target, predicted in predictor.specialise(contexts)(actions[None]).items():
            expected[target], low, high = self.intervals[target].intervals(inputs, predicted[0])
            name = f"expected_{names[target]}"
            columns |= {name: expected[target], f"{name}_low": low, f"{name}_high": high}
        frame = with_actions(space, contexts.values, actions[None], [*contexts.values.columns, *space.names])
        for objective in self.goals.objectives:
            columns.setdefault(f"expected_{objective.name}", objective.combine(frame, expected))
        return columns
