"""Hands a frame to the user's fitted model, be it a predictor or an expert, as that model was fitted.

LightGBM takes columns by position, and encoders pass over a label that they do not know. Neither complains.
"""

import re
from collections.abc import Callable, Sequence
from inspect import ismethod
from typing import Any

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.tables.cells import LOOSE_TRUTH, key_of
from evopolicy.tables.frames import to_pandas

_MADE_UP = re.compile(r"(Column_|f)?\d+")  # what LightGBM, XGBoost and CatBoost call the columns of an array
_WRAP = (
    "give a function that hands it its columns, such as lambda rows: model.predict(rows[[...]].to_numpy())"
)


def call_model(model: Any, frame: pl.DataFrame, pandas: bool, method: str = "predict") -> Any:
    """`model.predict(frame)` or `model(frame)`. A failure is an InputError that goes on from "It"."""
    model = owner_of(model)
    names, core = _feature_names(model, frame.columns), _core(model)
    known = _known_labels(core, names)
    found = {name: ours for name in names if (ours := _column_for(name, frame.columns, core))}
    if names:
        columns = (_relabelled(frame[ours], known.get(name, ())).alias(name) for name, ours in found.items())
        frame = pl.DataFrame(list(columns))
    _check_hashed_labels(core, frame)
    # LightGBM knows its categories only from pandas.
    categories = [name for name in known if name in found] if _is_from(core, "lightgbm") else []
    pandas = pandas or bool(categories)
    try:
        given = to_pandas(frame).astype(dict.fromkeys(categories, "category")) if pandas else frame
        # XGBoost's own `Booster.predict` takes only a DMatrix.
        return (getattr(model, "inplace_predict", None) or getattr(model, method, model))(given)
    except (Exception, SystemExit) as error:
        # A pipeline may do without columns that it drops, so their absence is not refused beforehand.
        if absent := [name for name in names if name not in found]:
            raise InputError(
                f"was fitted on {listed(absent)}, which it is not given. Add that to --context, or {_WRAP}."
            ) from error
        raise InputError(
            f"fails with {type(error).__name__}: {error}. It is given a {'pandas' if pandas else 'Polars'} "
            f"frame with the columns {listed(frame.columns)}."
        ) from error


def owner_of(model: Any) -> Any:
    """The model itself, if what was given is its `predict`."""
    return model.__self__ if ismethod(model) and model.__name__ == "predict" else model


def _is_from(model: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def _core(model: Any) -> Any:
    """What first meets the frame, within a search over settings or a pipeline of one step."""
    if hasattr(model, "best_estimator_"):
        return _core(model.best_estimator_)
    steps = _steps(model)
    return _core(steps[0]) if len(steps) == 1 else model


def _steps(model: Any) -> list[Any]:
    pairs = model.steps if _is_from(model, "sklearn") and hasattr(model, "named_steps") else ()
    return [step for _, step in pairs if step not in (None, "passthrough")]


def _feature_names(model: Any, columns: Sequence[str]) -> list[str]:
    """The columns that it was fitted on, in order. None at all for code that picks its own."""
    model = _core(model)
    names, count = getattr(model, "feature_names_in_", None), getattr(model, "n_features_in_", None)
    if _is_from(model, "lightgbm"):
        is_booster = hasattr(model, "feature_name")
        names = model.feature_name() if is_booster else getattr(model, "feature_name_", None)
    elif _is_from(model, "xgboost") and hasattr(model, "num_features"):
        names, count = model.feature_names, model.num_features()
    elif _is_from(model, "catboost"):
        names = model.feature_names_
    elif names is None and (steps := _steps(model)):
        return _feature_names(steps[0], columns) or _order_of(steps[-1], columns)
    names = [] if names is None else list(map(str, names))
    if all(_MADE_UP.fullmatch(name) and name not in columns for name in names):
        if (count := len(names) or count) and (count, len(columns)) != (1, 1):
            raise InputError(
                f"was fitted on {count} columns without names, so they cannot be matched with {listed(columns)}. "
                f"Fit it on a frame, or {_WRAP}."
            )
        return []
    return names


def _order_of(last: Any, columns: Sequence[str]) -> list[str]:
    """Steps of the user's own may hand the frame on as it is, to a LightGBM that was fitted on these columns."""
    found = [_column_for(name, columns, last) for name in getattr(last, "feature_name_", ())]
    return [name for name in found if name] if set(found) == set(columns) else []


def _column_for(name: str, columns: Sequence[str], model: Any) -> str | None:
    if name in columns and not ("_" in name and _is_from(model, "lightgbm")):
        return name
    # LightGBM writes a space as an underscore, and the table's names count in any case.
    spellings: list[Callable[[str], str]] = [str, key_of]
    for spelt in spellings:
        alike = [each for each in columns if spelt(each).replace(" ", "_") == spelt(name).replace(" ", "_")]
        if len(alike) > 1:
            raise InputError(f"was fitted on {name!r}, which could be any of {listed(alike)}. Rename one.")
        if alike:
            return alike[0]
    return None


def _known_labels(model: Any, names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """By column, the categories that LightGBM or scikit-learn's encoders met."""
    if _is_from(model, "lightgbm"):
        booster = getattr(model, "booster_", model)
        places = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ()
        met = getattr(booster, "pandas_categorical", None) or ()
        whole = len(places) == len(met) and bool(names)
        return {names[place]: labels for place, labels in zip(places, met, strict=True)} if whole else {}
    names = list(getattr(model, "feature_names_in_", names))
    if _is_from(model, "sklearn") and len(getattr(model, "categories_", ())) == len(names) > 0:
        return dict(zip(names, model.categories_, strict=True))
    known: dict[str, Sequence[Any]] = {}
    for _, part, _ in getattr(model, "transformers_", ()):
        known |= _known_labels(part, ())
    for step in _steps(model):
        known |= _known_labels(step, names)
        if not hasattr(step, "statistics_"):  # only an imputer hands its columns on as they were
            break
    return known


def _check_hashed_labels(model: Any, frame: pl.DataFrame) -> None:
    """CatBoost keeps only hashes of its labels, so nothing says how it spells a truth."""
    places = model.get_cat_feature_indices() if _is_from(model, "catboost") else []
    labelled = [model.feature_names_[place] for place in places]
    if truths := [name for name in labelled if frame.schema.get(name) == pl.Boolean]:
        raise InputError(
            f"takes {listed(truths)} as labels, but is given true and false, and may know them as Yes and No. "
            "Give a function that spells them as it does."
        )


def _relabelled(column: pl.Series, labels: Sequence[Any]) -> pl.Series:
    """We read `Yes` as true and `007` as 7, and a table may spell a label in another case than the model."""
    texts = [label for label in labels if isinstance(label, str)]
    if not texts or column.dtype.is_temporal():
        return column
    keys = pl.Series(list(map(key_of, texts)))
    if column.dtype == pl.Boolean:
        keys = keys.replace_strict(LOOSE_TRUTH, default=None)
    elif column.dtype.is_numeric():
        keys = keys.cast(pl.Float64, strict=False)
    theirs = dict(zip(keys, texts, strict=True)) | dict(zip(texts, texts, strict=True))
    ours = column.unique().drop_nulls()
    spelt = [theirs.get(value) or theirs.get(key_of(value), str(value)) for value in ours]
    return column.replace_strict(ours, spelt, default=None, return_dtype=pl.String)
