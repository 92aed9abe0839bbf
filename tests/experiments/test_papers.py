"""The papers' tables, from the public data."""

import numpy as np
import pytest
from sklearn.preprocessing import minmax_scale

import granjax
from experiments.bello2020 import compute_correlations
from experiments.carneros2012 import load_task
from experiments.multilabel import split_dataset
from experiments.published import BELLO, CARNEROS
from granjax._utils.arrays import to_dense

pytestmark = pytest.mark.usefixtures("public")


@pytest.mark.parametrize("dataset", BELLO.index)
def test_correlations_and_pool_counts_match_bello(dataset):
    paper, trials = BELLO.loc[dataset], [compute_correlations(dataset, seed) for seed in range(10)]
    for side in ("features", "labels"):
        mean = np.mean([trial[side] for trial in trials])
        assert mean == pytest.approx(paper[f"correlation_{side}"], abs=0.01)
    x, y, _, _ = split_dataset(dataset, 0)
    entropies = granjax.covering_entropy(minmax_scale(to_dense(x))), granjax.partition_entropy(y)
    counts = [
        granjax.build_hierarchy(granjax.gse_matrix(entropy), layers).n_pools
        for entropy, layers in zip(entropies, (5, 3), strict=True)
    ]
    assert counts == [paper["pooled_features"], paper["pooled_labels"]]


@pytest.mark.parametrize("task", CARNEROS.index)
def test_caim_bit_counts_and_complexities_match_carneros(task):
    x, y = load_task(task)
    bits = granjax.CAIMDiscretizer().fit_transform(x, y)
    assert bits.shape[1] == CARNEROS.loc[task, "bits_caim"]
    complexity = float(granjax.generalization_complexity(bits, y))
    assert round(complexity, 4) == CARNEROS.loc[task, "complexity_caim"]
