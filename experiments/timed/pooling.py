"""Pooling features, the paper's entropies, and splitting rows."""

import functools

import numpy as np

import granjax
from experiments.synthetic import generate_factor_table
from experiments.timed.registry import Workload, generate_uniform, make_tenfold_sizes, register_case
from granjax import FeaturePooler, covering_entropy, gse_matrix

pooling = register_case("pooling", **make_tenfold_sizes(5000))
entropy = register_case(
    "covering_entropy", **make_tenfold_sizes(10_000), quick=10_000, accelerator=1_000_000
)
splitting = register_case("stratified_folds", **make_tenfold_sizes(10_000))


@pooling("estimator")
def _prepare_pooling_estimator(n: int) -> Workload:
    x, y = generate_factor_table(n, 400, 20, rank=10)
    return lambda: FeaturePooler(feature_layers=2).fit_transform(x, y)


@pooling("function")
def _prepare_pooling_function(n: int) -> Workload:
    x, y = generate_factor_table(n, 400, 20, rank=10)
    relevance, build = granjax.relevance_matrix, granjax.build_hierarchy
    return lambda: granjax.pool_features(build(relevance(x, y), 2), x)


@pooling("agglomeration")
def _prepare_agglomeration(n: int) -> Workload:
    from sklearn.cluster import FeatureAgglomeration

    x = generate_factor_table(n, 400, 20, rank=10)[0]
    return lambda: FeatureAgglomeration(100).fit_transform(x)


@entropy("function")
def _prepare_entropy_function(n: int) -> Workload:
    x = generate_uniform(n, 200)
    return lambda: gse_matrix(covering_entropy(x))


@entropy("estimator")
def _prepare_entropy_estimator(n: int) -> Workload:
    return functools.partial(FeaturePooler("gse", feature_layers=2).fit, generate_uniform(n, 200))


def _compute_gse_numpy(x: np.ndarray) -> np.ndarray:
    entropies = []
    for column in np.sort(np.ascontiguousarray(x.T), axis=1):
        start = np.searchsorted(column, column - 0.150001)
        stop = np.searchsorted(column, column + 0.150001, "right")
        p = (stop - start) / len(column)
        entropies.append(-np.sum((np.diff(start + stop, prepend=-1) > 0) * p * np.log2(p)))
    shifted = 1 + np.array(entropies)
    return np.minimum.outer(shifted, shifted) / np.maximum.outer(shifted, shifted)


@entropy("numpy")
def _prepare_entropy_numpy(n: int) -> Workload:
    return functools.partial(_compute_gse_numpy, generate_uniform(n, 200))


@entropy("torch")
def _prepare_entropy_torch(n: int) -> Workload:
    from experiments.timed import pytorch

    return functools.partial(pytorch.compute_entropies_and_gse, generate_uniform(n, 200))


@splitting("function")
def _prepare_folds_function(n: int) -> Workload:
    return functools.partial(granjax.stratified_folds, generate_uniform(n, 100) < 0.03)


@splitting("iterstrat")
def _prepare_folds_iterstrat(n: int) -> Workload:
    from iterstrat.ml_stratifiers import MultilabelStratifiedKFold

    y = generate_uniform(n, 100) < 0.03
    return lambda: list(MultilabelStratifiedKFold(5).split(y, y))
