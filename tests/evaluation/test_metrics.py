import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics

import granjax
from granjax.evaluation.metrics import compute_constant_scores


@given(st.integers(0, 999), st.floats(0.05, 0.9))
def test_metrics_match_sklearn_with_ties_and_absent_labels(seed, density):
    rng = np.random.default_rng(seed)
    y, scores = rng.random((30, 6)) < density, rng.integers(0, 5, (30, 6)) / 4
    y[:, 0], y[0, 1], scores[:, 0] = False, True, 0
    predicted, has_label = scores > 0.6, y.any(axis=1)
    expected = {
        "lrap": metrics.label_ranking_average_precision_score(y[has_label], scores[has_label]),
        "micro_f1": metrics.f1_score(y, predicted, average="micro"),
        "macro_f1": metrics.f1_score(y, predicted, average="macro", zero_division=0),
        "hamming_loss": metrics.hamming_loss(y, predicted),
        "subset_accuracy": metrics.accuracy_score(y, predicted),
    }
    assert granjax.multilabel_scores(y, predicted, scores) == pytest.approx(expected)
    assert jax.jit(granjax.lrap)(y, scores) == pytest.approx(expected["lrap"], rel=1e-5)
    by_label = metrics.precision_recall_fscore_support(y, predicted, average=None, zero_division=0)
    np.testing.assert_allclose(granjax.label_scores(y, predicted), by_label)


def test_constant_scores_use_best_decisions_for_each_metric():
    y = np.array([[1, 0], [1, 0], [0, 0], [0, 0], [0, 0]])
    scores = compute_constant_scores(y.mean(axis=0), y)
    assert (scores["hamming_loss"], scores["micro_f1"]) == pytest.approx((0.2, 4 / 7))


@pytest.mark.parametrize("array", [np.array, jnp.array])
@pytest.mark.parametrize(
    "name", ["micro_f1", "macro_f1", "hamming_loss", "subset_accuracy", "label_scores"]
)
def test_metrics_reject_probabilities_as_labels(name, array):
    y, probabilities = array([[1, 0], [0, 1]]), array([[0.9, 0.1], [0.2, 0.8]])
    with pytest.raises(ValueError, match="predicted must hold 0/1"):
        getattr(granjax, name)(y, probabilities)
    with pytest.raises(ValueError, match="y must hold 0/1"):
        getattr(granjax, name)(probabilities, y)


def test_lrap_rejects_nan_scores():
    with pytest.raises(ValueError, match="NaN"):
        granjax.lrap([[1, 0]], [[np.nan, 0.5]])


def test_micro_f1_accepts_signed_labels_eagerly_and_under_jit():
    y, predicted = jnp.array([[1, -1], [1, 1]]), np.array([[1, -1], [-1, 1]])
    jitted = jax.jit(lambda decisions: granjax.micro_f1(y, decisions))
    assert [granjax.micro_f1(y, predicted), jitted(predicted)] == pytest.approx([0.8, 0.8])


@given(st.integers(0, 999))
def test_metrics_exclude_unknown_cells_eagerly_and_under_jit(seed):
    rng = np.random.default_rng(seed)
    y, scores = rng.random((30, 6)) < 0.4, rng.integers(0, 5, (30, 6)) / 4
    is_known, predicted = rng.random((30, 6)) < 0.7, scores > 0.6
    is_known[0], is_known[:, 0] = False, False
    rows = [(y[i, k], predicted[i, k], scores[i, k]) for i, k in enumerate(is_known) if k.any()]
    columns = [(y[k, j], predicted[k, j]) for j, k in enumerate(is_known.T) if k.any()]
    expected = {
        "lrap": np.mean([metrics.average_precision_score(t, s) for t, _, s in rows if t.any()]),
        "micro_f1": metrics.f1_score(y[is_known], predicted[is_known]),
        "macro_f1": np.mean([metrics.f1_score(*pair, zero_division=0) for pair in columns]),
        "hamming_loss": (y != predicted)[is_known].mean(),
        "subset_accuracy": np.mean([(t == p).all() for t, p, _ in rows]),
    }
    y_with_unknowns = np.where(is_known, y, np.nan)
    assert granjax.multilabel_scores(y_with_unknowns, predicted, scores) == pytest.approx(expected)
    for name, value in expected.items():
        jitted = jax.jit(getattr(granjax, name))(
            y_with_unknowns, scores if name == "lrap" else predicted
        )
        assert jitted == pytest.approx(value, rel=1e-5)


# The arguments of each metric after `y`.
METRIC_ARGUMENTS = {
    "multilabel_scores": ("predicted", "scores"),
    **dict.fromkeys(
        ["label_scores", "micro_f1", "macro_f1", "hamming_loss", "subset_accuracy"], ("predicted",)
    ),
    **dict.fromkeys(
        ["lrap", "precision_at_k", "roc_auc", "average_precision", "brier_score"], ("scores",)
    ),
}


def make_arguments(name, rng):
    scores = rng.integers(0, 5, (12, 4)) / 4
    y = np.where(rng.random(scores.shape) < 0.8, rng.random(scores.shape) < 0.4, np.nan)
    arrays = {"predicted": scores > 0.6, "scores": scores}
    return [y, *(arrays[key] for key in METRIC_ARGUMENTS[name])]


def assert_jax_tree_close(actual, expected):
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(actual))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), actual, expected)


@pytest.mark.parametrize("name", METRIC_ARGUMENTS)
def test_metric_matches_numpy_under_jit_and_vmap(name, rng):
    metric, batch = getattr(granjax, name), [make_arguments(name, rng) for _ in range(3)]
    expected = [metric(*arguments) for arguments in batch]
    assert_jax_tree_close(jax.jit(metric)(*batch[0]), expected[0])
    actual = jax.vmap(metric)(*map(jnp.stack, zip(*batch, strict=True)))
    assert_jax_tree_close(actual, jax.tree.map(lambda *leaves: np.stack(leaves), *expected))


@pytest.mark.parametrize("name", METRIC_ARGUMENTS)
def test_metric_returns_jax_if_any_argument_is_jax(name, rng):
    """A tracer cannot be copied to the host, so the `jit` case shows that no argument is."""
    metric, arguments = getattr(granjax, name), make_arguments(name, rng)
    expected = metric(*arguments)
    for index, argument in enumerate(arguments):

        def call_metric(array, index=index):
            return metric(*arguments[:index], array, *arguments[index + 1 :])

        with jax.transfer_guard_device_to_host("disallow"):  # has no effect on a CPU
            actual = call_metric(jnp.asarray(argument))
        assert_jax_tree_close(actual, expected)
        assert_jax_tree_close(jax.jit(call_metric)(argument), expected)


def test_multilabel_scores_returns_floats_for_numpy(rng):
    scores = granjax.multilabel_scores(*make_arguments("multilabel_scores", rng))
    assert {type(score) for score in scores.values()} == {float}


def test_precision_at_k_accepts_traced_k_with_numpy_arrays(rng):
    y, scores = make_arguments("precision_at_k", rng)
    actual = jax.vmap(lambda k: granjax.precision_at_k(y, scores, k))(jnp.array([1, 3]))
    assert_jax_tree_close(actual, granjax.precision_at_k(y, scores, [1, 3]))


def test_metrics_exclude_unknown_bfloat16_labels():
    assert granjax.hamming_loss(jnp.array([[1, np.nan]], jnp.bfloat16), [[0, 0]]) == 1
