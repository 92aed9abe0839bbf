import numpy as np
import pandas as pd

import granjax
from experiments import label_errors
from experiments.runs import Run


def test_injected_errors_are_found_and_precision_holds(tmp_path, monkeypatch, rng):
    x = rng.normal(size=(1200, 3))
    pd.DataFrame(np.hstack([x, x > 0])).add_prefix("c").to_csv(tmp_path / "x.csv", index=False)
    data = granjax.read_dataset(tmp_path / "x.csv", -3)
    monkeypatch.setattr(label_errors, "_load_rows", lambda _: (data, x > 0))
    for name, value in {"_ROW_COUNT": 600, "_FOLD_COUNT": 2, "_SAMPLE_COUNT": 5}.items():
        monkeypatch.setattr(label_errors, name, value)
    label_errors.main(Run(tmp_path, ["generated"], quick=True))
    errors = pd.read_csv(tmp_path / "errors.csv", index_col="method")["precision_at_100"]
    assert errors["granjax"] > 0.9 > 0.3 > errors["random"]
    thresholds = pd.read_csv(tmp_path / "thresholds.csv", index_col="method")
    assert thresholds.loc["tune_threshold", "precision"] > 0.8
