"""The user's own fitted model or function as a predictor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from evopolicy.errors import InputError, listed, unknown
from evopolicy.predictors.fitted_model import call_model, owner_of
from evopolicy.predictors.predictor import KINDS, Predict, Predictor
from evopolicy.runs.record import Array
from evopolicy.runs.user_code import CodeReference, load_code, sources_of
from evopolicy.spaces import ActionSpace
from evopolicy.tables.actions import with_actions
from evopolicy.tables.cells import LOOSE_TRUTH, find_column, key_of
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.evaluation import numbers
from evopolicy.tables.expressions import columns_of, from_sql
from evopolicy.tables.files import Table
from evopolicy.tables.frames import is_pandas
from evopolicy.tables.values import spellings
from evopolicy.threads import thread_count
from evopolicy.workers.child import Failure, Job
from evopolicy.workers.placement import Placement, Workers, pieces


@dataclass
class UserPredictor:
    """Calls `model.predict(frame)` or `model(frame)` on context and action columns, spelt as in the table.

    The answer is one number for each row or, for several targets, columns by name or in order.
    """

    model: Any
    space: ActionSpace
    context: Sequence[str]
    labels: Mapping[str, Mapping[Any, Any]]  # for text columns, key to spelling
    names: Mapping[str, str]  # target to the name that the user knows it by
    pandas: bool  # whether the model is given pandas frames instead of Polars ones
    workers: Workers | None = None

    def __post_init__(self) -> None:
        if not callable(getattr(self.model, "predict", self.model)):
            raise InputError(
                f"A predictor is a function or has a predict method; {type(self.model).__name__} is neither."
            )

    def specialise(self, contexts: Contexts) -> Predict:
        def predict(actions: Array) -> dict[str, Array]:
            frame = self.frame_of(contexts.values, actions)
            answers = self._shared_out(frame, self.workers) if self.workers else self.answers(frame)
            return {target: answer.reshape(len(actions), -1) for target, answer in answers.items()}

        return predict

    def frame_of(self, values: pl.DataFrame, actions: Array) -> pl.DataFrame:
        """What the model is given for actions (policies, actions, rows)."""
        values = values.with_columns(
            values[name].replace(self.labels[name]) for name in self.context if name in self.labels
        )
        return with_actions(self.space, values, actions, [*self.context, *self.space.names], spelt=True)

    def answers(self, frame: pl.DataFrame) -> dict[str, Array]:
        return self._by_target(self._ask(frame), len(frame))

    @contextmanager
    def placed(self, placement: Placement, code: CodeReference) -> Iterator[None]:
        """Within the block, workers call the model, each on some of the rows."""
        if placement.isolated:
            # A model from a file is loaded from it again, so it need not be picklable.
            reference = next(iter(sources_of(code)), None)
            opener = partial(_answering, replace(self, model=_answering) if reference else self, reference)
            self.workers = placement.open(code.name, opener, code, thread_count())
        try:
            yield
        finally:
            workers, self.workers = self.workers, None
            if workers:
                workers.close()

    def _shared_out(self, frame: pl.DataFrame, workers: Workers) -> dict[str, Array]:
        jobs = [Job((frame[rows],)) for rows in pieces(len(frame), workers)]
        results = workers.map(jobs)
        for index in (index for index, result in enumerate(results) if isinstance(result, Failure)):
            [results[index]] = workers.map([jobs[index]])
            if isinstance(results[index], Failure):
                raise InputError(f"Your predictor {results[index].cause}, twice on the same rows.")
        return {target: np.concatenate([result[target] for result in results]) for target in self.names}

    def _ask(self, frame: pl.DataFrame) -> Any:
        classes = getattr(owner_of(self.model), "classes_", None)
        try:
            if classes is None or not len(classes):  # CatBoost's regressors have an empty list
                return call_model(self.model, frame, self.pandas)
            return self._expected(frame, classes)
        except InputError as error:
            raise InputError(f"Your predictor {error}") from error.__cause__

    def _expected(self, frame: pl.DataFrame, classes: Any) -> Array:
        """A classifier's likeliest class is not the mean of an outcome. Its probabilities give that."""
        if not hasattr(owner_of(self.model), "predict_proba"):
            raise InputError(
                "is a classifier without predict_proba, so it gives no expected value. Wrap it in "
                "scikit-learn's CalibratedClassifierCV, or give a function."
            )
        chances = call_model(self.model, frame, self.pandas, "predict_proba")
        if not np.ndim(classes[0]):
            classes, chances = [classes], [chances]
        if len(classes) != len(self.names):
            raise InputError(
                f"classifies {len(classes)} outcomes, but must give each of {listed(self.names.values())}."
            )
        each = zip(self.names, classes, chances, strict=True)
        return np.column_stack([np.asarray(row) @ _values(target, kinds) for target, kinds, row in each])

    def _by_target(self, answer: Any, rows: int) -> dict[str, Array]:
        wanted = list(self.names.values())
        named = isinstance(answer, Mapping | pl.DataFrame) or (is_pandas(answer) and answer.ndim == 2)
        if named and (absent := [name for name in wanted if name not in answer]):
            raise InputError(
                f"Your predictor's answer lacks {listed(absent)}. It must hold {listed(wanted)}."
            )
        try:
            table = np.column_stack([answer[name] for name in wanted] if named else [answer]).astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"Your predictor must answer with numbers: {error}.") from error
        if table.shape != (rows, len(wanted)):
            raise InputError(
                f"Your predictor answered {rows:,} rows with the shape {table.shape}; expected "
                f"{(rows, len(wanted))}, a column for each of {listed(wanted)}."
            )
        if not np.isfinite(table).all():
            raise InputError(
                "Your predictor answered with NaN or infinity. It must cover gaps in the context too."
            )
        return dict(zip(self.names, table.T, strict=True))


def knowing_labels(predictor: Predictor, cells: pl.DataFrame, values: pl.DataFrame) -> Predictor:
    """For new rows. The user's model may know a label that the run never saw, as those rows spell it."""
    if not isinstance(predictor, UserPredictor):
        return predictor
    labels = {
        name: {**spellings(cells[find_column(name, cells.columns)].cast(pl.String), values[name]), **known}
        for name, known in predictor.labels.items()
        if name in predictor.context
    }
    return replace(predictor, labels=labels)


def _values(target: str, classes: Any) -> Array:
    """What each class counts as. Unless they are true and false, a target such as `grade = 2` tests them."""
    keys, tree = pl.Series([key_of(each) for each in np.asarray(classes).tolist()]), from_sql(target).unnest()
    truths, amounts = keys.replace_strict(LOOSE_TRUTH, default=None), keys.cast(pl.Float64, strict=False)
    tested = columns_of(tree) if isinstance(tree, exp.Predicate | exp.Connector | exp.Not) else []
    if len(tested) == 1 and not keys.is_in(["0", "1", "false", "true"]).all():
        as_read = next(way for way in (amounts, truths, keys) if not way.has_nulls())
        return numbers(tree, as_read.to_frame(tested[0]))
    if truths.has_nulls() and amounts.has_nulls():
        raise InputError(
            f"has the classes {listed(keys)}, which are not numbers. Give a function that returns the "
            "expected value."
        )
    return (truths if amounts.has_nulls() else amounts).cast(pl.Float64).to_numpy()


def _answering(predictor: UserPredictor, reference: str | None) -> Callable[..., dict[str, Array]]:
    return (replace(predictor, model=load_code(reference)[0]) if reference else predictor).answers


def resolve_predictor(given: Any) -> tuple[Any, str | CodeReference | None]:
    """The user's model, if `given` is or names one; and what a run remembers of `given`."""
    if given is None or (isinstance(given, str) and given in KINDS):
        return None, given
    if not isinstance(given, str):
        return given, CodeReference(name=getattr(given, "__name__", type(given).__name__))
    if ".py" not in given:
        raise unknown("predictor", given, [*KINDS, "file.py:NAME"])
    return load_code(given)


def wants_pandas(table: Table) -> bool:
    """A model gets the kind of frame that `fit` was given; for a file, pandas if that is installed."""
    return not isinstance(table, pl.DataFrame | pl.LazyFrame) and find_spec("pandas") is not None
