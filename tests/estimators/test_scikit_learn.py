import pickle

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelBinarizer
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import granjax


def get_expected_failures(estimator):
    if not isinstance(estimator, granjax.PooledClassifier):
        return {}
    shuffled = "the check shuffles the rows, which changes the batches"
    return {
        "check_classifier_multioutput": "the default threshold aims at micro-F1, not at 0.5",
        "check_sample_weight_equivalence_on_dense_data": shuffled,
        "check_sample_weight_equivalence_on_sparse_data": shuffled,
    }


@parametrize_with_checks(
    [
        granjax.PooledClassifier(max_epochs=20),
        granjax.FeaturePooler(),
        granjax.ELMDiscretizer(),
        granjax.ELMDiscretizer(targets="labels"),
        granjax.CAIMDiscretizer(),
        granjax.CMantecClassifier(imax=200),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_pickle_and_clone(tagged):
    x, y = tagged
    grid = {"pooledclassifier__feature_layers": [0, 1]}
    pipeline = make_pipeline(granjax.PooledClassifier())
    search = GridSearchCV(pipeline, grid, scoring="f1_micro", cv=granjax.stratified_folds(y, 2))
    model = search.fit(x, y).best_estimator_
    pickled = pickle.dumps(model)
    expected = model.predict_proba(x)
    assert search.best_score_ > 0.85
    for copy in (pickle.loads(pickled), pickle.loads(pickle.dumps(model)), clone(model).fit(x, y)):
        np.testing.assert_array_equal(copy.predict_proba(x), expected)


def test_pooler_discretizer_and_cmantec_work_in_pipeline(tagged):
    x, y = tagged
    steps = (
        granjax.FeaturePooler(feature_layers=2),
        granjax.ELMDiscretizer(16),
        granjax.CMantecClassifier(),
    )
    assert make_pipeline(*steps).fit(x[:240], y[:240, 0]).score(x[240:], y[240:, 0]) > 0.8


def test_decision_tree_accepts_sparse_dataset_and_pooler_output(tmp_path):
    header = "".join(f"@attribute x{index} numeric\n" for index in range(30))
    rows = "".join(f"{{{index % 30} 1, 30 {index % 2}}}\n" for index in range(90))
    path = tmp_path / "words.arff"
    path.write_text(f"@relation 'w: -C -1'\n{header}@attribute y {{0,1}}\n@data\n{rows}")
    data = granjax.read_dataset(path)
    for x in (data.x, granjax.FeaturePooler(feature_layers=1).fit_transform(data.x, data.y)):
        assert DecisionTreeClassifier().fit(x, data.y).score(x, data.y) > 0.9


def test_label_binarizer_preserves_201_labels_from_file(rng, tmp_path):
    cells = rng.integers(0, 2, (20, 201))
    np.savetxt(tmp_path / "tags.csv", cells, "%d", ",")
    y = granjax.read_dataset(tmp_path / "tags.csv", labels=-200).y
    np.testing.assert_array_equal(LabelBinarizer().fit_transform(y), cells[:, 1:])
