"""Models that granjax 0.3.0 saved still give its outputs.

Each was fitted on the `TRAINING_ROWS` of its table. Never rewrite a model or its outputs.
"""

from pathlib import Path

import numpy as np
import pandas as pd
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
    build_mixed_frame,
    build_multilingual_texts,
    build_numbers,
    build_tag_features,
)

import granjax
from granjax.serialization.records import ESTIMATORS

GOLDEN_DIRECTORY = Path(__file__).parent / "format_3"


def build_all_column_types():
    frames = build_dates_and_times(), build_decimal_commas(), build_tag_features()
    return pd.concat([build_mixed_frame(), *frames], axis=1).assign(floor=ROW % 9)


def build_vectors():
    return pd.DataFrame({"embedding": list(np.tile(FACTORS, 10)), "position": list(FACTORS[:, :2])})


def build_tickets():
    topics = np.array(["refund", "password", "parcel", "repair"])
    return [" ".join(["please help with my order today", *topics[row > 0]]) for row in FACTORS]


TABLES = {
    "column_types": build_all_column_types,
    "tuned_tags": build_multilingual_texts,
    "counts": build_counts,
    "classes": build_numbers,
    "paper": build_numbers,
    "custom_network": build_numbers,
    "vectors": build_vectors,
    "text_encoder": build_tickets,
    "label_tree": build_multilingual_texts,
    "pooler": build_mixed_frame,
    "bits": build_all_column_types,
    "bits_for_labels": build_mixed_frame,
    "random_bits": build_numbers,
    "caim": build_all_column_types,
    "cmantec": build_mixed_frame,
    "elm_classifier": build_mixed_frame,
    "elm_regressor": build_mixed_frame,
}
LOAD_OPTIONS = {
    "custom_network": {"network": GatedNetwork(12)},
    "text_encoder": {"text_encoder": GOLDEN_DIRECTORY / "encoder"},  # a BERT with random weights
}


def compute_outputs(model, x):
    methods = "predict_proba", "decision_function", "transform"
    outputs = {name: getattr(model, name)(x) for name in methods if hasattr(model, name)}
    if isinstance(model, granjax.PooledClassifier):
        outputs["predict"] = list(map(str, model.predict(x)))
        outputs["explain"] = model.explain(x[:3], 0)
        outputs["threshold_"] = model.threshold_
    elif hasattr(model, "predict"):
        outputs["predict"] = model.predict(x)
    else:
        outputs["names"] = model.get_feature_names_out()
    return {name: v.toarray() if sp.issparse(v) else v for name, v in outputs.items()}


@pytest.mark.parametrize("name", TABLES)
def test_load_format_3_matches_golden_outputs(name):
    if name == "text_encoder":
        pytest.importorskip("tokenizers")
    model = granjax.load(GOLDEN_DIRECTORY / f"{name}.npz", **LOAD_OPTIONS.get(name, {}))
    outputs = compute_outputs(model, TABLES[name]()[TEST_ROWS])
    assert_matches_golden(outputs, GOLDEN_DIRECTORY / f"{name}.json", tolerance=1e-4)


def test_every_estimator_has_a_golden_model():
    paths = [GOLDEN_DIRECTORY / f"{name}.npz" for name in TABLES if name not in LOAD_OPTIONS]
    assert {type(granjax.load(path)).__name__ for path in paths} == set(ESTIMATORS)
