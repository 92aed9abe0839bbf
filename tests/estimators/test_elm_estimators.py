import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import granjax
from granjax import ELMClassifier, ELMRegressor


def test_default_regressor_matches_ridge_on_diabetes():
    assert cross_val_score(ELMRegressor(), *load_diabetes(return_X_y=True), cv=3).mean() >= 0.49


def test_default_classifier_reaches_96_percent_on_digits():
    assert cross_val_score(ELMClassifier(), *load_digits(return_X_y=True), cv=3).mean() >= 0.96


def test_mixed_frames_and_large_targets_survive_saving(rng, tmp_path):
    x = pd.DataFrame({"size": rng.random(200), "town": rng.choice(["Lima", "Oslo", None], 200)})
    values = 1e9 + x["size"] + (x["town"] == "Lima")
    labels = pd.DataFrame({"large": x["size"] > 0.5, "lima": x["town"] == "Lima"}).astype(float)
    regressor = ELMRegressor(40).fit(x, values)
    classifier = ELMClassifier(40).fit(x, labels.mask(rng.random((200, 2)) < 0.1))
    assert regressor.score(x, values) > 0.99 and classifier.score(x, labels) > 0.9
    for model in (regressor, classifier):
        granjax.save(model, tmp_path / "model.npz")
        np.testing.assert_array_equal(
            granjax.load(tmp_path / "model.npz").predict(x), model.predict(x)
        )


@parametrize_with_checks([ELMRegressor(40), ELMClassifier(40)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
