"""Settings and scores in scikit-learn's searches."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import granjax
from granjax import PooledClassifier, PooledConfig

LINEAR = PooledConfig(n_members=0)
X = np.random.default_rng(0).normal(size=(300, 3))
TAGS = [[name for name, value in zip("abc", row, strict=True) if value > 0] for row in X]


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [
        ("association", "relevance", "gse"),
        ("xi", 0.85, 0.5),
        ("feature_alpha", 0.0, 0.5),
        ("label_alpha", 0.0, 0.5),
        ("decoder_sizes", (), (8,)),
        ("max_epochs", 300, 2),
        ("max_parameters", None, 100),
        ("label_tree", None, True),
    ],
)
def test_passed_parameter_overrides_config_even_at_the_configs_default(name, default, other):
    config = PooledConfig(**{name: other})
    assert getattr(PooledClassifier(config=config)._build_config(), name) == other
    model = PooledClassifier(config=config, **{name: default})
    assert getattr(model._build_config(), name) == default


def test_config_field_keeps_the_papers_other_settings():
    model = PooledClassifier.from_paper().set_params(config__dropout=0.5)
    assert model._build_config() == PooledConfig.from_paper(dropout=0.5)
    with pytest.raises(ValueError, match="no field 'drop'"):
        model.set_params(config__drop=0.5)


@pytest.mark.parametrize("label_tree", [False, True])
def test_grid_search_and_cross_val_predict_take_tag_lists(label_tree):
    model = PooledClassifier(config=LINEAR, label_tree=label_tree)
    grid, folds = {"pooledclassifier__config__n_ramps": [4, 8]}, granjax.stratified_folds(TAGS, 2)
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, grid, scoring=granjax.scorer("lrap"), cv=folds).fit(X, TAGS)
    assert len(set(search.cv_results_["mean_test_score"])) == 2 or search.best_score_ == 1
    assert search.best_score_ > 0.95 and model.config is LINEAR
    assert [search.best_estimator_[-1].config_.n_ramps] == list(search.best_params_.values())
    predictions = cross_val_predict(model, X, TAGS, cv=folds)
    assert np.mean([a == b for a, b in zip(predictions, TAGS, strict=True)]) > 0.7


def test_scorer_gives_every_score_of_assess_with_losses_negated():
    model = PooledClassifier(config=LINEAR).fit(X[:50], TAGS[:50])
    for key, score in granjax.assess(model, X, TAGS).scores.items():
        sign = -1 if key in ("hamming_loss", "brier_score") else 1
        assert granjax.scorer(key)(model, X, TAGS) == pytest.approx(sign * score)
    with pytest.raises(ValueError, match="lrap"):
        granjax.scorer("other")
