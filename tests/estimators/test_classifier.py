import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import granjax
from granjax import PooledClassifier
from granjax.estimators import placement
from granjax.estimators.base import draw_key, encode_input


def build_word_counts(rng, row_count, word_count, label_count):
    """Each row has two labels, a few of their words, and a few others."""
    labels = rng.integers(0, label_count, (row_count, 2))
    label_words = np.repeat(labels, 3, axis=1) + label_count * rng.integers(
        0, min(word_count // label_count, 6), (row_count, 6)
    )
    columns, rows = (
        np.hstack([label_words, rng.integers(0, word_count, (row_count, 4))]),
        np.arange(row_count),
    )
    x = sp.csr_array(
        (np.ones(columns.size), (rows.repeat(10), columns.ravel())), shape=(row_count, word_count)
    )
    return x, sp.csr_array(
        (np.ones(2 * row_count), (rows.repeat(2), labels.ravel())), shape=(row_count, label_count)
    ) > 0


def test_pools_redundant_features_and_predicts(tagged):
    x, y = tagged
    model = PooledClassifier(feature_layers=2).fit(x[:240], y[:240])
    assert model.feature_groups_.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert granjax.micro_f1(y[240:], model.predict(x[240:])) > 0.88


@pytest.mark.parametrize("seed", [0, 2])
def test_estimator_matches_fit_pooled_on_float32_input(tagged, seed, monkeypatch):
    # The estimator rounds to float32 first. Training can amplify that rounding to 1e-3.
    monkeypatch.setattr(placement, "is_on_accelerator", lambda: False)
    x, y = tagged[0].astype(np.float32), tagged[1]
    model, _ = granjax.fit_pooled(draw_key(seed), x, y)
    actual = PooledClassifier(random_state=seed).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(actual, granjax.predict_pooled(model, x), rtol=0, atol=1e-6)


def test_estimator_matches_fit_pooled_on_its_encoded_columns(tagged, monkeypatch):
    # The encoder centres the timestamps, and adds small integers as categories.
    monkeypatch.setattr(placement, "is_on_accelerator", lambda: False)
    x, y = np.column_stack([1.7e9 + tagged[0][:, 0], tagged[0][:, 1:].round()]), tagged[1]
    estimator = PooledClassifier().fit(x, y)
    columns = estimator.encoder_.transform(encode_input(estimator, x))
    assert columns.n_categories and abs(columns.numbers).max() < 100
    expected = granjax.predict_pooled(granjax.fit_pooled(draw_key(0), columns, y)[0], columns)
    np.testing.assert_allclose(estimator.predict_proba(x), expected, rtol=0, atol=1e-6)


def test_n_parameters_counts_nonzero_weights(tagged):
    config = granjax.PooledConfig(max_ramp_columns=0, n_members=2)
    model = PooledClassifier(feature_layers=2, config=config).fit(*tagged)
    member_size = 3 + (3 + 1) * 128 + (128 + 1) * 4  # gates, and two layers
    assert (
        model.n_parameters_ == np.count_nonzero(model.model_.links) + 12 + 2 * member_size + 2 * 4
    )


def test_explicit_parameters_override_config(tagged):
    config = granjax.PooledConfig(n_members=3, max_epochs=2, dropout=0.0)
    resolved = PooledClassifier(config=config, n_members=2).fit(*tagged).config_
    assert (resolved.n_members, resolved.max_epochs, resolved.dropout) == (2, 2, 0)
    assert resolved.hidden_sizes == (128,)


def test_groups_prevent_overfitting_to_group_identity(rng):
    groups = np.repeat(np.arange(200), 10)
    x, y = rng.normal(size=(200, 12))[groups], rng.random((200, 4))[groups] < 0.5
    x, x_test = x + 0.01 * rng.normal(size=x.shape), rng.normal(size=(500, 12))
    ungrouped, grouped = (
        PooledClassifier().fit(x, y, groups=group_ids) for group_ids in (None, groups.astype(str))
    )
    assert grouped.predict_proba(x_test).std() < 0.15 < 0.3 < ungrouped.predict_proba(x_test).std()


def test_duplicate_rows_match_sample_weights(tagged, rng):
    (x, y), weights = tagged, rng.integers(1, 4, 300)
    repeated = PooledClassifier().fit(x.repeat(weights, axis=0), y.repeat(weights, axis=0))
    weighted = PooledClassifier().fit(x, y, weights)
    np.testing.assert_allclose(repeated.label_frequency_, weighted.label_frequency_, rtol=1e-5)
    assert repeated.config_ == weighted.config_
    assert abs(repeated.predict_proba(x) - weighted.predict_proba(x)).mean() < 0.03


def test_new_values_in_unused_columns_do_not_change_predictions(tagged):
    x = pd.DataFrame(tagged[0][:, :9]).add_prefix("x").assign(one=1.0, empty=np.nan, town="Rome")
    model = PooledClassifier().fit(x, tagged[1])
    changed = x.assign(one=np.nan, empty=5.0, town="Oslo")
    np.testing.assert_allclose(model.predict_proba(changed), model.predict_proba(x), atol=1e-5)


def test_fit_uses_sample_weight_and_validation_rows(tagged):
    x, y = tagged
    corrupted = np.vstack([y[:240], 1 - y[240:]])
    weighted = PooledClassifier().fit(x, corrupted, np.arange(300) < 240)
    expected = PooledClassifier().fit(x[:240], y[:240]).predict_proba(x)
    np.testing.assert_array_equal(weighted.predict_proba(x), expected)
    validated = PooledClassifier().fit(x[:240], y[:240], X_val=x[240:], y_val=corrupted[240:])
    assert validated.history_.best_epoch == 1 < weighted.history_.best_epoch


def test_independent_relevant_columns_are_not_pooled(rng):
    x = rng.normal(size=(400, 8))
    assert len(set(PooledClassifier().fit(x, x > 0).feature_groups_)) == 8


def test_from_paper_pools_by_gse(rng):
    x, y = rng.random((120, 40)) ** rng.uniform(1, 5, 40), rng.random((120, 13)) < rng.random(13)
    model = PooledClassifier.from_paper(max_epochs=3).fit(x * 7 + 2, y)
    scaled = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    features = granjax.build_hierarchy(granjax.gse_matrix(granjax.covering_entropy(scaled)), 5)
    labels = granjax.build_hierarchy(granjax.gse_matrix(granjax.partition_entropy(y)), 3)
    np.testing.assert_array_equal(model.feature_groups_, features.groups)
    np.testing.assert_array_equal(model.label_groups_, labels.groups)
    np.testing.assert_array_equal(model.predict(x), model.predict_proba(x) >= 0.5)


@pytest.mark.parametrize("density", [0.05, 1])
def test_every_container_gives_the_same_model(rng, density):
    x = rng.integers(1, 9, (150, 30)) * (rng.random((150, 30)) < density)
    y = x[:, :3] > np.median(x[:, :3], axis=0)
    expected = PooledClassifier(max_epochs=5).fit(x, y).predict_proba(x)
    for other_x, other_y in [
        (sp.csc_matrix(x), sp.coo_array(y)),
        (pd.DataFrame(x).astype("Int64"), pd.DataFrame(np.where(y, "Yes", "NO"))),
        (pd.DataFrame(x).astype(pd.SparseDtype(float, 0)), pd.DataFrame(y).astype("boolean")),
        (jnp.asarray(x), jnp.asarray(2 * y - 1)),
        (x.tolist(), y.tolist()),
    ]:
        model = PooledClassifier(max_epochs=5).fit(other_x, other_y)
        np.testing.assert_allclose(model.predict_proba(other_x), expected, atol=1e-5)


def test_polars_gives_the_same_model(tagged):
    frames = map(pytest.importorskip("polars").DataFrame, tagged)
    first, second = (PooledClassifier(max_epochs=5).fit(*data) for data in (tagged, frames))
    np.testing.assert_array_equal(first.history_.held_out_loss, second.history_.held_out_loss)


@pytest.mark.parametrize("layers", ["auto", 4])
def test_wide_sparse_input_stays_sparse_and_explicit_layers_pool_it(layers, rng):
    x, y = build_word_counts(rng, 3000, 50_000, 70)
    tracemalloc.start()
    model = PooledClassifier(feature_layers=layers, label_layers=2, max_epochs=6).fit(
        x[:2700], y[:2700]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.shape[0] * x.shape[1] * 2
    assert granjax.lrap(y[2700:], model.predict_proba(x[2700:])) > 0.7
    assert len(set(model.label_groups_)) < 25
    assert layers == "auto" or len(set(model.feature_groups_)) < 10_000


def test_fit_handles_extreme_scales_and_constant_columns_and_labels(tagged):
    x, y = tagged
    x = np.column_stack(
        [
            1.7e9 + 9 * x[:, 0],
            1e-9 * x[:, 4],
            1e9 * x[:, 8],
            x[:, 8],
            np.ones(300),
            np.full(300, np.nan),
        ]
    )
    x[::17, 1], x[0, 2] = np.nan, 1e30
    y = np.column_stack([y[:, :3], np.zeros(300), np.ones(300)])
    model = PooledClassifier().fit(x, y)
    predicted = model.predict(x)
    assert (predicted == y).mean(axis=0).min() > 0.82
    np.testing.assert_array_equal(model.predict_proba(x)[:, 3:], y[:, 3:])
    np.testing.assert_array_equal(
        np.vstack([model.predict(row[None]) for row in x[:30]]), predicted[:30]
    )


def test_fit_handles_one_feature_and_one_label(tagged):
    x, y = tagged
    model = PooledClassifier().fit(x[:, :1], y[:, :1])
    assert model.predict_proba(x[:, :1]).shape == (300, 1)
    assert model.score(x[:, :1], y[:, :1]) > 0.85


def test_rare_labels_are_predicted(rng):
    x = rng.normal(size=(3000, 4))
    y = x[:, :2] > 2.33
    assert (
        granjax.micro_f1(y[2000:], PooledClassifier().fit(x[:2000], y[:2000]).predict(x[2000:]))
        > 0.6
    )


def test_frame_with_ids_and_unseen_categories_predicts_by_name(rng):
    colour = rng.choice(["red", "green", "blue"], 200)
    x = pd.DataFrame(
        {"id": [f"u{i}" for i in range(200)], "colour": colour, "size": rng.random(200)}
    )
    y = pd.DataFrame({"warm": colour == "red", "big": x["size"] > 0.5})
    model = PooledClassifier().fit(x, y)
    assert model.columns_["kind"].tolist() == ["id", "category", "number"]
    assert model.describe_columns().endswith("unused: 'id' (an id)")
    assert (model.predict_frame(x) == y).mean().min() > 0.9
    assert np.isfinite(model.predict_proba(x.assign(colour="mauve", id=None))).all()
    with pytest.raises(ValueError, match="same order"):
        model.predict(x[["size", "colour", "id"]])


def test_invalid_input_error_names_cause(tagged):
    x, y = tagged
    with pytest.raises(ValueError, match="label 'y1' has the value '2'"):
        PooledClassifier().fit(x, y * [1, 2, 1, 1])
    with pytest.raises(ValueError, match="infinity in row 1"):
        PooledClassifier().fit(x * np.inf, y)
    with pytest.raises(ValueError, match="past the limit"):
        PooledClassifier().fit(sp.csr_array((300, 10**10)), y)


def test_progress_goes_to_standard_error(tagged, capsys):
    PooledClassifier(verbose=True, max_epochs=2).fit(*tagged)
    assert capsys.readouterr() == ("", "Training, epoch 1\n")
