"""The default classifier on 35,000 and 226,000 labels, beside omikuji and random pools.

The data are the TIB-SID titles (D'Souza et al. 2026), in `$GRANJAX_DATA/extreme/`.
"""

import hashlib
import json
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp
from absl import flags

import granjax
from experiments.runs import Run, run_binary
from granjax.classifier.label_tree import fitting, splitting

_BASELINE_SCRIPT = Path(__file__).with_name("omikuji_baseline.py")
_COMPARED_DATASET = "tib-titles"  # the baseline and the ablations are slow on more labels
_ABLATIONS = "granjax, one tree", "granjax, one tree of random pools"


def _get_paths(dataset: str) -> list[Path]:
    directory = Path(os.environ.get("GRANJAX_DATA", "."), "extreme")
    return [directory / f"{dataset}-{split}.csv.gz" for split in ("train", "test")]


def _read_tags(path: Path) -> list[list[str]]:
    return [cell.split("|") for cell in pd.read_csv(path, na_filter=False)["tags"]]


def _compute_precisions(dataset: str, top_tags: Sequence[Sequence[str]]) -> dict[str, float]:
    """A tag that only the test rows have counts as missed."""
    pairs = list(zip(top_tags, map(set, _read_tags(_get_paths(dataset)[1])), strict=True))
    return {
        f"p{k}": 100 * sum(len(tags.intersection(top[:k])) for top, tags in pairs) / k / len(pairs)
        for k in (1, 3, 5)
    }


def _split_randomly(vectors: sp.csr_array, rng: np.random.Generator) -> granjax.Hierarchy:
    return splitting.split_labels(sp.csr_array((vectors.shape[0], 1), dtype=np.float32), rng)


def _measure_granjax(dataset: str, method: str, seed: int) -> dict[str, Any]:
    training_path, test_path = _get_paths(dataset)
    training = granjax.read_dataset(training_path, "tags")
    texts = pd.read_csv(test_path, na_filter=False, usecols=["text"])
    tree_count = 1 if method in _ABLATIONS else "auto"
    model = granjax.PooledClassifier(n_members=tree_count, random_state=seed, verbose=False)
    split = _split_randomly if "random" in method else splitting.split_labels
    start = time.process_time()
    with mock.patch.object(fitting, "split_labels", split):
        model.fit(training.features, training.y, label_names=training.label_names)
    fitted = time.process_time()
    labels, _ = model.predict_top_k(texts, 5)
    result = {"fit_seconds": fitted - start, "predict_seconds": time.process_time() - fitted}
    rows = iter([texts.iloc[[row]] for row in range(200)])
    times = timeit.repeat(lambda: model.predict_top_k(next(rows), 5), number=1, repeat=200)
    with tempfile.TemporaryDirectory() as directory:
        granjax.save(model, path := Path(directory, "model.npz"))
        result["file_mb"] = path.stat().st_size / 1e6
    return result | {
        **_compute_precisions(dataset, np.array(model.label_names_, object)[labels].tolist()),
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "one_text_ms": 1000 * float(np.median(times)),
    }


def _measure_in_new_process(dataset: str, method: str, seed: int) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_granjax, dataset, method, seed).result()


def _measure_omikuji(dataset: str, python: str, output_directory: Path) -> dict[str, Any]:
    """Its result does not depend on granjax, so it is kept while its script is unchanged."""
    script_hash = hashlib.sha256(_BASELINE_SCRIPT.read_bytes()).hexdigest()[:16]
    path = output_directory / f"omikuji-{dataset}-{script_hash}.json"
    if not path.exists():
        subprocess.run([python, "-P", _BASELINE_SCRIPT, *_get_paths(dataset), path], check=True)
    result = json.loads(path.read_text())
    return _compute_precisions(dataset, result.pop("top_tags")) | result


def main(run: Run, omikuji_python: str | None = None) -> None:
    rows = []
    for dataset in run.datasets:
        training_tags, test_tags = map(_read_tags, _get_paths(dataset))
        counts = Counter(tag for tags in training_tags for tag in tags)
        constant = [[tag for tag, _ in counts.most_common(5)]] * len(test_tags)
        results = {"constant": _compute_precisions(dataset, constant)}
        is_compared = dataset == _COMPARED_DATASET
        if omikuji_python and is_compared:
            results["omikuji"] = _measure_omikuji(dataset, omikuji_python, run.output_dir)
        for method in ("granjax", *(_ABLATIONS if is_compared else ())):
            case = {"dataset": dataset, "method": method, "seed": run.seed}
            results[method] = run.compute_step(_measure_in_new_process, **case)
        rows += [{"dataset": dataset, "method": name, **row} for name, row in results.items()]
        run.write_table("scores", pd.DataFrame(rows))


if __name__ == "__main__":
    _python = flags.DEFINE_string(
        "omikuji_python", None, "a Python 3.12 with omikuji, scikit-learn and pandas"
    )
    run_binary(
        "extreme",
        lambda run: main(run, _python.value),
        ["tib-titles", "tib-keywords"],
        ["tib-titles"],
        trials=1,
    )
