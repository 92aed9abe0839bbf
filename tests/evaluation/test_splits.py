import numpy as np
import pytest
import scipy.sparse as sp
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold

import granjax


def measure_imbalance(y, folds):
    return np.mean([np.abs(y[test].sum(axis=0) - y.sum(axis=0) / len(folds)) for _, test in folds])


def test_folds_are_as_balanced_as_iterstrat(rng):
    y = rng.random((1003, 30)) < rng.random(30) * 0.1
    folds = granjax.stratified_folds(y, 5, seed=1)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(1003))
    assert sorted(len(test) for _, test in folds) == [200, 200, 201, 201, 201]
    baseline_folds = list(MultilabelStratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    assert measure_imbalance(y, folds) <= 1.2 * measure_imbalance(y, baseline_folds)


def test_large_split_has_requested_size_and_depends_on_seed(rng):
    y = rng.random((100_000, 100)) < 0.02
    test = granjax.stratified_split(y, 0.25, seed=3)[1]
    assert len(test) == 25_000
    np.testing.assert_array_equal(test, granjax.stratified_split(sp.csr_array(y), 0.25, seed=3)[1])
    assert not np.array_equal(test, granjax.stratified_split(y, 0.25, seed=4)[1])


def test_classes_are_stratified_and_excess_folds_are_rejected():
    y = np.repeat(["a", "b"], [40, 10])
    assert (y[granjax.stratified_split(y)[1]] == "b").sum() == 2
    with pytest.raises(ValueError, match="from 2 to 50"):
        granjax.stratified_folds(y, 51)


@pytest.mark.parametrize("max_group_size", [2, 10, 60])
def test_folds_keep_groups_together_and_stay_balanced(rng, max_group_size):
    groups = rng.permutation(np.repeat(np.arange(400), rng.integers(1, max_group_size + 1, 400)))
    y = (rng.random((400, 5)) < 0.2)[groups]
    for training, test in granjax.stratified_folds(y, 5, groups=groups.astype(str)):
        assert not set(groups[training]) & set(groups[test])
        assert len(test) == pytest.approx(len(y) / 5, rel=0.03)
        assert y[test].mean(axis=0) == pytest.approx(y.mean(axis=0), abs=0.06)


def test_few_groups_fill_every_split_or_are_rejected():
    y, groups = np.zeros((12, 1)), [0] * 6 + [1] * 6
    assert [len(rows) for rows in granjax.stratified_split(y, groups=groups)] == [6, 6]
    with pytest.raises(ValueError, match="2 groups of rows into 3 parts"):
        granjax.stratified_folds(y, 3, groups=groups)


def test_split_depends_only_on_positive_cells(rng):
    y = rng.random((100, 3)) < 0.3
    y_with_unknowns = np.where(~y & (rng.random(y.shape) < 0.5), np.nan, y)
    tag_lists = [np.array(["a", "b", "c"])[row].tolist() for row in y]
    for equivalent in (y_with_unknowns, sp.csr_array(y_with_unknowns), tag_lists):
        np.testing.assert_array_equal(
            *(granjax.stratified_split(labels)[1] for labels in (equivalent, y))
        )


def test_split_distributes_rows_of_unknown_class():
    y = np.array(["a"] * 10 + ["b"] * 5 + [np.nan] * 5, object)
    assert sorted(map(str, y[granjax.stratified_split(y)[1]])) == ["a", "a", "b", "nan"]
