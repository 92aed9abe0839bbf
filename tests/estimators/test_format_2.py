"""Models that granjax 0.2.0 saved still give its outputs.

Never rewrite a model or its outputs.
"""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from custom_network import GatedNetwork
from golden_tables import (
    FACTORS,
    ROW,
    TEST_ROWS,
    assert_matches_golden,
    build_counts,
    build_dates_and_times,
    build_decimal_commas,
    build_labels,
    build_mixed_frame,
    build_multilingual_texts,
    build_numbers,
    build_tag_features,
)

import granjax
from granjax import (
    CAIMDiscretizer,
    CMantecClassifier,
    ELMDiscretizer,
    FeaturePooler,
    PooledClassifier,
)

GOLDEN_DIRECTORY = Path(__file__).parent / "format_2"
SMALL = {"hidden_sizes": (8,), "n_members": 2}


def build_dated_frame():
    return build_mixed_frame().assign(day=[f"{1 + row % 28}/{1 + row % 12}/2024" for row in ROW])


def build_text_frame():
    weather = np.where(FACTORS[:, 3] > 0, "heavy rain and wind", "a clear and sunny sky")
    return build_dated_frame().assign(
        note=[f"{phrase} on day {row % 40}" for row, phrase in enumerate(weather)]
    )


def build_tag_lists():
    return [list(row.index[row > 0]) for _, row in build_labels().iloc[:, ::3].iterrows()]


def build_classes():
    return np.array(["low", "middle", "high"])[(1.5 * (FACTORS[:, 0] + 1)).astype(int)]


MODELS = {
    "tags": (PooledClassifier(**SMALL, threshold="macro"), build_text_frame, build_tag_lists),
    "counts": (PooledClassifier(**SMALL, label_layers=1), build_counts, build_labels),
    "classes": (PooledClassifier(**SMALL, max_parameters=400), build_numbers, build_classes),
    "paper": (
        PooledClassifier.from_paper(hidden_sizes=(8,), decoder_sizes=(8,)),
        build_numbers,
        build_labels,
    ),
    "pooler": (FeaturePooler(feature_layers=1), build_mixed_frame, build_labels),
    "bits": (ELMDiscretizer(32), build_dated_frame, build_labels),
    "bits_for_labels": (ELMDiscretizer(8, targets="labels"), build_dated_frame, build_labels),
    "random_bits": (ELMDiscretizer(16, units="random"), build_numbers, build_labels),
    "caim": (CAIMDiscretizer(), build_dated_frame, build_classes),
    "cmantec": (CMantecClassifier(), build_dated_frame, build_classes),
    "multilingual": (PooledClassifier(**SMALL), build_multilingual_texts, build_tag_lists),
    "dates": (PooledClassifier(**SMALL), build_dates_and_times, build_tag_lists),
    "decimal_commas": (PooledClassifier(**SMALL), build_decimal_commas, build_tag_lists),
    "tag_features": (PooledClassifier(**SMALL), build_tag_features, build_tag_lists),
    "date_bits": (ELMDiscretizer(48), build_dates_and_times, build_labels),
    "decimal_comma_bits": (CAIMDiscretizer(), build_decimal_commas, build_classes),
}


def compute_outputs(model, x):
    if isinstance(model, PooledClassifier):
        outputs = {"predict_proba": model.predict_proba(x), "explain": model.explain(x[:3], 0)}
        outputs |= {"predict": list(map(str, model.predict(x))), "labels": model.label_names_}
        return outputs | {"pools": model.feature_groups_, "kinds": model.columns_["kind"]}
    if isinstance(model, CMantecClassifier):
        return {"predict": model.predict(x)}
    output = model.transform(x)
    outputs = {"transform": output.toarray() if sp.issparse(output) else output}
    if isinstance(model, ELMDiscretizer):
        outputs["column_errors_"] = model.column_errors_
    return outputs | {"names": model.get_feature_names_out()}


@pytest.mark.parametrize("name", MODELS)
def test_load_format_2_matches_golden_predictions(name):
    outputs = compute_outputs(
        granjax.load(GOLDEN_DIRECTORY / f"{name}.npz"), MODELS[name][1]()[TEST_ROWS]
    )
    assert_matches_golden(outputs, GOLDEN_DIRECTORY / f"{name}.json", tolerance=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_format_2_model_survives_saving_in_the_current_format(name, tmp_path):
    granjax.save(granjax.load(GOLDEN_DIRECTORY / f"{name}.npz"), tmp_path / "model.npz")
    actual = compute_outputs(granjax.load(tmp_path / "model.npz"), MODELS[name][1]()[TEST_ROWS])
    assert_matches_golden(actual, GOLDEN_DIRECTORY / f"{name}.json", tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "build_table"),
    [("custom_network", build_text_frame), ("bits", build_dated_frame), ("paper", build_numbers)],
)
def test_converted_pickle_matches_golden_outputs(name, build_table, tmp_path):
    granjax.save(
        granjax.convert_pickle(GOLDEN_DIRECTORY / f"{name}.pickle"), tmp_path / "model.npz"
    )
    model = granjax.load(tmp_path / "model.npz", network=GatedNetwork(12))
    assert_matches_golden(
        compute_outputs(model, build_table()[TEST_ROWS]),
        GOLDEN_DIRECTORY / f"{name}.json",
        tolerance=1e-4,
    )


def test_load_never_unpickles():
    with pytest.raises(ValueError, match="not a granjax model"):
        granjax.load(GOLDEN_DIRECTORY / "bits.pickle")


def test_format_2_model_rejects_cell_with_ambiguous_decimal_mark():
    model = granjax.load(GOLDEN_DIRECTORY / "decimal_commas.npz")
    with pytest.raises(ValueError, match="row 1, 'length': '4,125' could have a decimal mark"):
        model.predict(build_decimal_commas()[:1].assign(length="4,125"))
