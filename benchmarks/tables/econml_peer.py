"""EconML's estimators, run in an environment of their own: `python econml_peer.py NAME IN.npz OUT.npy`.

IN holds `contexts`, `actions`, `outcome`, `new` contexts and, for doses, `options` (options, new rows).
OUT holds each option's effect (options, new rows). Choices are numbered from 0.
"""

import sys

import numpy as np
from econml.dml import CausalForestDML, LinearDML
from econml.dr import ForestDRLearner
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.dummy import DummyClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import PolynomialFeatures

BOOSTING = {"n_estimators": 150, "learning_rate": 0.06, "num_leaves": 15, "verbose": -1, "n_jobs": 1}
FOREST = {"n_estimators": 200, "min_samples_leaf": 30, "cv": 3, "random_state": 0}


def effects_of_choices(name: str, data: dict[str, np.ndarray]) -> np.ndarray:
    outcome, chances = LGBMRegressor(**BOOSTING), LGBMClassifier(**BOOSTING | {"n_estimators": 60})
    if name == "ForestDRLearner":
        model = ForestDRLearner(
            model_regression=outcome, model_propensity=chances, min_propensity=0.02, **FOREST
        )
    elif name == "CausalForestDML":
        model = CausalForestDML(model_y=outcome, model_t=chances, discrete_treatment=True, **FOREST)
    else:  # for a trial with a noisy outcome: known chances and large leaves
        settings = FOREST | {"min_samples_leaf": 200}
        model = CausalForestDML(
            model_y=outcome, model_t=DummyClassifier(), discrete_treatment=True, **settings
        )
    model.fit(data["outcome"], data["actions"], X=data["contexts"])
    return np.vstack([np.zeros(len(data["new"])), model.const_marginal_effect(data["new"]).T])


def effects_of_doses(name: str, data: dict[str, np.ndarray]) -> np.ndarray:
    """The dose is given relative to the usual one, which makes a cubic response fit far better."""
    usual = LGBMRegressor(**BOOSTING).fit(data["contexts"], data["actions"])
    centre, new_centre = usual.predict(data["contexts"]), usual.predict(data["new"])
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
