"""Models that granjax 0.1.0 saved still give its outputs.

Each was fitted on the `TRAINING_ROWS` of its table. Never rewrite a model, its outputs or a table.
"""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import scipy.sparse as sp
from golden_tables import (
    TEST_ROWS,
    assert_matches_golden,
    build_counts,
    build_counts_and_dates,
    build_mixed_frame,
    build_numbers,
)

import granjax

GOLDEN_DIRECTORY = Path(__file__).parent / "format_1"

TABLES = {
    "counts": build_counts,
    "counts_and_dates": build_counts_and_dates,
    "pooled_labels": build_numbers,
    "two_hidden_layers": build_numbers,
    "categories": build_mixed_frame,
    "classes": build_mixed_frame,
    "constant_labels": build_numbers,
    "paper_dense": build_numbers,
    "paper_sparse": build_counts,
    "pearson": build_mixed_frame,
    "command_line": build_mixed_frame,
    "pooler_counts": build_counts,
    "pooler_gse": build_numbers,
}


def compute_outputs(model, x):
    """Returns every public output of the model, as named arrays."""
    outputs = {"feature_groups_": model.feature_groups_}
    frames = {"feature_pools": model.feature_pools()}
    if isinstance(model, granjax.FeaturePooler):
        pooled = model.transform(x)
        outputs["transform"] = pooled.toarray() if sp.issparse(x) else pooled
        outputs["get_feature_names_out"] = model.get_feature_names_out()
    else:
        outputs |= {name: getattr(model, name)(x) for name in ("predict_proba", "predict")}
        for name in ("classes_", "label_groups_", "n_parameters_", "threshold_"):
            outputs[name] = getattr(model, name)
        for name in ("held_out_loss", "best_epoch"):
            outputs[f"history_.{name}"] = getattr(model.history_, name)
        frames["label_pools"] = model.label_pools()
    for name, frame in frames.items():
        outputs |= {f"{name}.{column}": values for column, values in frame.reset_index().items()}
    return outputs


def run_predict_command(directory):
    """Returns the output of `granjax predict` for the test rows, with their columns reversed."""
    build_mixed_frame()[TEST_ROWS].iloc[:, ::-1].to_csv(directory / "new.csv", index=False)
    files = [f"--model={GOLDEN_DIRECTORY / 'command_line.npz'}", f"--data={directory / 'new.csv'}"]
    outputs = {}
    for flag in ("--noprobabilities", "--probabilities"):
        text = subprocess.check_output([sys.executable, "-m", "granjax", "predict", *files, flag])
        frame = pd.read_csv(io.BytesIO(text))
        outputs |= {f"{flag}.header": frame.columns, flag: frame}
    return outputs


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", TABLES)
def test_load_format_1_matches_golden_predictions(name):
    outputs = compute_outputs(
        granjax.load(GOLDEN_DIRECTORY / f"{name}.npz"), TABLES[name]()[TEST_ROWS]
    )
    assert_matches_golden(outputs, GOLDEN_DIRECTORY / f"{name}.json")


def test_predict_command_matches_golden_output(tmp_path):
    assert_matches_golden(
        run_predict_command(tmp_path), GOLDEN_DIRECTORY / "command_line_printed.json"
    )
