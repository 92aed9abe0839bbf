import jax
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st

import granjax
from granjax import PooledClassifier
from granjax.classifier.budget import select_coefficients


@pytest.mark.parametrize(("budget", "min_f1"), [(20, 0.7), (1500, 0.87), (10**7, 0.87)])
def test_budgeted_model_respects_max_parameters_and_learns(budget, min_f1, tagged, tmp_path):
    x, y = tagged
    model = PooledClassifier(max_parameters=budget).fit(x[:240], y[:240])
    assert model.n_parameters_ <= budget and (model.model_.network is None) == (budget == 20)
    assert granjax.micro_f1(y[240:], model.predict(x[240:])) > min_f1
    granjax.save(model, tmp_path / "m.npz")
    assert (granjax.load(tmp_path / "m.npz").predict_proba(x) == model.predict_proba(x)).all()


def test_small_budget_selects_the_informative_features(rng):
    x = sp.csr_array(rng.random((2000, 1500)) < 0.02, dtype=np.float32)
    model = PooledClassifier(max_parameters=12).fit(x, x[:, :6].toarray() > 0)
    assert model.n_parameters_ == 12
    features, labels = np.nonzero(model.model_.links)
    names = np.array(model.encoder_.get_feature_names())[features]
    assert list(zip(names, labels, strict=True)) == [(f"x{k}", k) for k in range(6)]


def test_paper_network_shrinks_to_max_parameters(tagged):
    assert 0 < PooledClassifier.from_paper(max_parameters=7000).fit(*tagged).n_parameters_ <= 7000


def test_max_parameters_below_two_per_label_raises(tagged):
    with pytest.raises(ValueError, match="at least 8"):
        PooledClassifier(max_parameters=7).fit(*tagged)


@given(st.integers(0, 999), st.integers(0, 40))
def test_select_coefficients_keeps_at_most_count_of_the_largest(seed, count):
    importances = np.random.default_rng(seed).integers(0, 20, (10, 3)).astype(np.float32)
    mask = select_coefficients(importances, count)
    assert mask.sum() <= count
    assert importances[mask].min(initial=99) > importances[~mask].max(initial=0)
    np.testing.assert_array_equal(jax.jit(select_coefficients)(importances, count), mask)
