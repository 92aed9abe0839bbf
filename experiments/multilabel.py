"""Multi-label data sets, their random splits, and the baseline classifiers."""

import functools
import warnings
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import granjax
from experiments.synthetic import GENERATORS
from granjax._utils.arrays import to_dense
from granjax.estimators.assessment import get_model_sizes

BASELINES = ("logistic", "mlp", "forest", "xgboost")


@functools.cache
def load_dataset(dataset: str) -> tuple[Any, np.ndarray]:
    """Returns x and y of a generated data set, a public one, or a file that declares its labels."""
    if dataset in GENERATORS:
        x, y = GENERATORS[dataset]()
        return x, to_dense(y)
    data = granjax.read_dataset(dataset)
    if data.y is None or data.y.ndim != 2 or data.features.strings:
        raise ValueError(f"{dataset}: the experiments need numeric features and binary labels")
    return data.x, data.y


def split_dataset(dataset: str, seed: int) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Returns training x and y, then test x and y, from a seeded 80/20 split."""
    x, y = load_dataset(dataset)
    training, test = np.split(np.random.default_rng(seed).permutation(len(y)), [int(0.8 * len(y))])
    return x[training], y[training], x[test], y[test]


def score_on_split(model: granjax.PooledClassifier, dataset: str, seed: int) -> dict[str, float]:
    """Fits on one split; returns the scores, the constant baseline's, and the model's sizes."""
    x, y, test_x, test_y = split_dataset(dataset, seed)
    result = granjax.assess(model.set_params(verbose=False).fit(x, y), test_x, test_y)
    constant = {f"constant_{name}": value for name, value in result.constant.items()}
    return result.scores | constant | get_model_sizes(model)


def make_xgboost_classifier(**settings: Any) -> Any:
    """Returns a classifier that uses the GPU, if there is one and XGBoost was built for it."""
    import xgboost

    is_on_gpu = xgboost.build_info()["USE_CUDA"] and jax.default_backend() == "gpu"
    return xgboost.XGBClassifier(device="cuda" if is_on_gpu else "cpu", **settings)


def fit_predict_baseline(baseline: str, x: Any, y: np.ndarray, test_x: Any) -> np.ndarray:
    """Fits a baseline on inputs scaled to suit it, and returns its scores for `test_x`."""
    is_sparse = (x != 0).sum() < 0.1 * x.shape[0] * x.shape[1]
    x, test_x = map(sp.csr_array if is_sparse else to_dense, (x, test_x))
    if baseline == "xgboost":
        return make_xgboost_classifier().fit(x, y).predict_proba(test_x)
    if baseline == "forest":
        forest = RandomForestRegressor(max_features="sqrt", n_jobs=-1, random_state=0)
        return forest.fit(x, y).predict(test_x)
    if is_sparse:
        x, test_x = (matrix.astype(float).log1p() for matrix in (x, test_x))
        x, test_x = (
            sp.csr_array(matrix / np.maximum((matrix**2).sum(axis=1), 1e-9)[:, None] ** 0.25)
            for matrix in (x, test_x)
        )
    else:
        x, test_x = map(StandardScaler().fit(x).transform, (x, test_x))
    model = (
        MLPClassifier(random_state=0)
        if baseline == "mlp"
        else OneVsRestClassifier(LogisticRegression(C=1 if is_sparse else 0.05))
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, y).predict_proba(test_x)
