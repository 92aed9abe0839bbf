"""omikuji's Bonsai-like trees on word and character n-grams, as a script for Python 3.12.

Usage: omikuji_baseline.py TRAINING.csv TEST.csv RESULT.json. It does not import granjax.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import omikuji
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer


def _train_model(x: Any, y: Any, directory: Path) -> tuple[Any, float]:
    """Also returns the CPU seconds spent writing omikuji's input file, which do not count."""
    start = time.process_time()
    with open(directory / "training.txt", "wb") as file:
        file.write(b"%d %d %d\n" % (*x.shape, y.shape[1]))
        for row in range(x.shape[0]):
            entries = slice(*x.indptr[row : row + 2])
            labels = ",".join(map(str, y.indices[slice(*y.indptr[row : row + 2])].tolist()))
            pairs = zip(x.indices[entries].tolist(), x.data[entries].tolist(), strict=True)
            file.write(" ".join([labels, *(f"{i}:{v:.5f}" for i, v in pairs)]).encode() + b"\n")
    writing_seconds = time.process_time() - start
    settings = omikuji.Model.default_hyper_param()
    settings.cluster_balanced, settings.cluster_k, settings.max_depth = False, 100, 3
    return omikuji.Model.train_on_data(str(directory / "training.txt"), settings), writing_seconds


def main(training_path: str, test_path: str, result_path: str) -> None:
    training, test = (pd.read_csv(path, na_filter=False) for path in (training_path, test_path))
    binarizer = MultiLabelBinarizer(sparse_output=True)
    y = binarizer.fit_transform([tags.split("|") for tags in training["tags"]])
    options = {"sublinear_tf": True, "min_df": 2, "dtype": np.float32}
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options),
    )
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        x = vectorizer.fit_transform(training["text"]).sorted_indices()
        model, writing_seconds = _train_model(x, y, Path(directory))
        fit_seconds = time.process_time() - start - writing_seconds
        model.save(f"{directory}/model")
        file_bytes = sum(path.stat().st_size for path in Path(directory, "model").iterdir())

    start, top_tags = time.process_time(), []
    model.densify_weights(0.1)  # as its command line does before predicting
    x = vectorizer.transform(test["text"]).sorted_indices()
    for row in range(x.shape[0]):
        entries = slice(*x.indptr[row : row + 2])
        pairs = list(zip(x.indices[entries].tolist(), x.data[entries].tolist(), strict=True))
        top_tags.append([binarizer.classes_[label] for label, _ in model.predict(pairs, top_k=5)])
    result = {
        "top_tags": top_tags,
        "fit_seconds": fit_seconds,
        "predict_seconds": time.process_time() - start,
        "file_mb": file_bytes / 1e6,
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
