"""EconML's estimators, run in an environment of their own: `python econml_peer.py NAME IN.npz OUT.npy`.

IN holds `contexts`, `actions`, `outcome`, `new` contexts and, for doses, `options` (options, new rows).
OUT holds each option's effect (options, new rows). Choices are numbered from 0.
"""

import sys

import numpy as np
from econml.dml import CausalForestDML, LinearDML
from econml.dr import DRLearner, ForestDRLearner
from econml.metalearners import XLearner
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

BOOSTING = {"n_estimators": 150, "learning_rate": 0.06, "num_leaves": 15, "verbose": -1, "n_jobs": 1}
FOREST = {"n_estimators": 200, "min_samples_leaf": 30, "cv": 3, "random_state": 0, "n_jobs": 1}
BINS = 5


def effects_of_choices(name: str, data: dict[str, np.ndarray]) -> np.ndarray:
    contexts, actions, outcomes, new = (data[key] for key in ("contexts", "actions", "outcome", "new"))
    rows_an_arm = len(actions) / (actions.max() + 1)
    leaf = int(np.clip(rows_an_arm / 60, 5, 30))
    outcome = LGBMRegressor(
        **BOOSTING | {"n_estimators": 250, "min_child_samples": leaf, "colsample_bytree": 0.7}
    )
    chances = DummyClassifier() if data.get("trial") else LGBMClassifier(**BOOSTING | {"n_estimators": 60})
    forest = FOREST | {"min_samples_leaf": 200 if name == "trial" else leaf}  # that one's outcome is noisy
    if name == "ridge T-learner":
        scaler, penalties = StandardScaler().fit(contexts), np.logspace(-2, 5, 22)
        arms = (actions == arm for arm in range(actions.max() + 1))
        models = (RidgeCV(penalties).fit(scaler.transform(contexts[rows]), outcomes[rows]) for rows in arms)
        return np.array([model.predict(scaler.transform(new)) for model in models])
    if name == "XLearner":
        model = XLearner(models=outcome, propensity_model=chances)
    elif name == "DRLearner":
        final = LGBMRegressor(
            **BOOSTING | {"learning_rate": 0.03, "min_child_samples": 40, "colsample_bytree": 0.7}
        )
        nuisances = {"model_regression": outcome, "model_propensity": chances, "min_propensity": 0.05}
        model = DRLearner(**nuisances, model_final=final, cv=3, random_state=0)
    elif name == "ForestDRLearner":
        model = ForestDRLearner(
            model_regression=outcome, model_propensity=chances, min_propensity=0.02, **forest
        )
    else:
        model = CausalForestDML(model_y=outcome, model_t=chances, discrete_treatment=True, **forest)
    model.fit(outcomes, actions, X=contexts)
    return np.vstack([np.zeros(len(new)), model.const_marginal_effect(new).reshape(len(new), -1).T])


def effects_of_doses(name: str, data: dict[str, np.ndarray]) -> np.ndarray:
    """The dose is given relative to the usual one, which makes a cubic response fit far better."""
    usual = LGBMRegressor(**BOOSTING).fit(data["contexts"], data["actions"])
    centre, new_centre = usual.predict(data["contexts"]), usual.predict(data["new"])
    if not name.endswith("DML"):  # learners for arms get bins of it, and are interpolated between them
        arm = np.searchsorted(
            np.quantile(data["actions"] - centre, np.arange(1, BINS) / BINS), data["actions"] - centre
        )
        middles = [np.median((data["actions"] - centre)[arm == index]) for index in range(BINS)]
        effects = effects_of_choices(name, data | {"actions": arm, "trial": True})
        asked = data["options"] - new_centre
        inside = (middles[0] <= asked) & (asked <= middles[-1])
        return np.where(
            inside,
            np.array([np.interp(row, middles, own) for row, own in zip(asked.T, effects.T, strict=True)]).T,
            -np.inf,
        )
    shared = {
        "model_y": LGBMRegressor(**BOOSTING),
        "model_t": MultiOutputRegressor(LGBMRegressor(**BOOSTING | {"n_estimators": 20})),
        "treatment_featurizer": PolynomialFeatures(3, include_bias=False),
    }
    model = (
        CausalForestDML(**shared, **FOREST)
        if name == "CausalForestDML"
        else LinearDML(**shared, cv=3, random_state=0)
    )
    model.fit(
        data["outcome"], (data["actions"] - centre)[:, None], X=np.column_stack([data["contexts"], centre])
    )
    slopes = model.const_marginal_effect(np.column_stack([data["new"], new_centre]))
    return sum(slopes[:, power - 1] * (data["options"] - new_centre) ** power for power in (1, 2, 3))


if __name__ == "__main__":
    estimator, source, target = sys.argv[1:]
    given = dict(np.load(source))
    np.save(target, (effects_of_doses if "options" in given else effects_of_choices)(estimator, given))
