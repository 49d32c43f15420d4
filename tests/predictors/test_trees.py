import lightgbm
import numpy as np
import pytest

from evopolicy.predictors.trees import Trees

SETTINGS = {
    "boosted": {},
    "deep": {"num_leaves": 200, "min_data_in_leaf": 2},
    "forest": {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
    "no splits": {"min_data_in_leaf": 5000},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("policies", [1, 5, 64, 130])
def test_specialised_trees_agree_with_lightgbm(name, policies):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 6)).astype(np.float32)
    target = np.sin(features[:, 0] * features[:, 4]) + features[:, 3] * features[:, 5] + features[:, 1]
    booster = lightgbm.train(
        {"verbose": -1, "num_threads": 1} | SETTINGS[name], lightgbm.Dataset(features, target), 40
    )
    (trees,) = Trees.from_lightgbm(booster.model_to_string())

    # Values on the thresholds and one float32 above are where a cast would choose the wrong leaf.
    edges = np.concatenate(
        [trees.threshold, np.nextafter(trees.threshold, np.float32(9)), np.zeros(1, np.float32)]
    )
    edges = np.where(np.abs(edges) < 1e-30, 0, edges)  # LightGBM reads such values as 0
    contexts, actions = rng.choice(edges, (3, 70)), rng.choice(edges, (policies, 3, 70))
    expected = [booster.predict(np.vstack([contexts, own]).T, num_threads=1) for own in actions]
    np.testing.assert_allclose(trees.specialise(contexts)(actions), expected, atol=1e-5, rtol=0)


def test_each_class_gets_its_own_trees():
    features = np.random.default_rng(0).normal(size=(500, 2)).astype(np.float32)
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(features, (features > 0).sum(axis=1)), 5)
    found = [trees.predict(features.T) for trees in Trees.from_lightgbm(booster.model_to_string())]
    np.testing.assert_allclose(found, booster.predict(features, raw_score=True).T, atol=1e-5)
