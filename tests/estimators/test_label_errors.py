"""`find_label_errors` on injected errors."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from granjax import PooledClassifier, PooledConfig, find_label_errors

LINEAR = PooledConfig(n_members=0)
X = np.random.default_rng(0).normal(size=(600, 3))


@pytest.mark.parametrize("label_tree", [False, True])
def test_wrong_and_missing_tags_rank_first_and_unknown_ones_are_skipped(label_tree):
    tags = [{name for name, value in zip("abc", row, strict=True) if value > 0} for row in X]
    missing, wrong, unknown = X[:, 0].argmax(), X[:, 1].argmin(), X[:, 2].argmax()
    tags[missing] -= {"a"}
    tags[wrong] |= {"b"}
    tags[unknown] = tags[unknown] - {"c"} | {"?c"}
    tags[0] = "?"
    model = PooledClassifier(config=LINEAR, label_tree=label_tree, threshold={"a": 0.9})
    frame = pd.DataFrame(X, index=np.arange(600)[::-1]).add_prefix("x")
    errors = find_label_errors(model, frame, tags, n_folds=3)
    assert list(errors) == ["row", "label", "given", "probability"] and not hasattr(model, "model_")
    worst = set(errors[["row", "label", "given"]][:2].itertuples(index=False))
    assert worst == {(missing, "a", 0), (wrong, "b", 1)}
    assert (abs(errors["given"] - errors["probability"])[:2] > 0.9).all()
    assert errors.query("row == 0 or (row == @unknown and label == 'c')").empty


def test_wrong_class_through_a_pipeline_with_a_class_of_one_row():
    y, wrong = np.array(["bee", "cat", "dog"])[X.argmax(axis=1)], X[:, 0].argmax()
    y[wrong], y[1] = "dog", "ant"
    pipeline = make_pipeline(StandardScaler(), PooledClassifier(config=LINEAR))
    errors = find_label_errors(pipeline, X, y, n_folds=3)
    assert errors.iloc[0].tolist()[:3] == [wrong, "dog", 1] and errors["given"].all()


def test_duplicates_do_not_hide_a_wrong_label(rng):
    words = rng.choice([f"word{k}" for k in range(300)], (100, 6))
    texts = [f"{' '.join(row)} {['cold', 'warm'][i % 2]}" for i, row in enumerate(words)]
    y = np.arange(100) % 2
    y[:5] ^= 1
    errors = find_label_errors(PooledClassifier(), texts * 4, np.tile(y, 4), n_folds=3)
    assert sorted(errors["row"][:20] % 100) == sorted(4 * list(range(5)))
