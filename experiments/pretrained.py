"""The text sets with and without a pretrained encoder, and the encoder's speed.

Usage: python -m experiments.pretrained [--baseline_python=PYTHON], where PYTHON has
sentence-transformers, which needs an older tokenizers than granjax does.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
from absl import flags

import granjax
from experiments import suite
from experiments.runs import Run, run_binary

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_FEW_ROWS = 300
_TIMED_TEXT_COUNT = 300

_LOADERS = {
    "granjax": (
        "from granjax.data.pretrained.reference import EncoderReference\n"
        "encode = EncoderReference.resolve(name).load().encode"
    ),
    "sentence-transformers": (
        "from sentence_transformers import SentenceTransformer\n"
        "encode = SentenceTransformer(name, device='cpu').encode"
    ),
}
# On one core, because idle threads that busy-wait would count as CPU time.
_TIMING_SCRIPT = """
import json, os, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
name, batches = json.load(sys.stdin)
{loader}
seconds = []
for texts in batches:
    encode([text + " " for text in texts])  # compiles the same shapes, but fills no cache for them
    start = time.process_time()
    encode(texts)
    seconds.append(time.process_time() - start)
print(json.dumps(seconds))
"""


def score_classifier(dataset: str, rows: str, encoder: bool, seed: int) -> dict[str, float]:
    """Fits on a random sample of `_FEW_ROWS` or on all training rows, and scores the test file."""
    (training, test), y = suite.load_dataset(dataset), suite.load_label_matrices(dataset)[0]
    indices = np.arange(len(y))
    if rows == "few":
        indices = np.random.default_rng(seed).permutation(indices)[:_FEW_ROWS]
    model = granjax.PooledClassifier(
        text_encoder=ENCODER if encoder else None, random_state=seed, verbose=False
    ).fit(training.features.select_rows(indices), y[indices])
    probabilities = model.predict_proba(test.features)
    constant = np.tile(y[indices].mean(axis=0), (len(probabilities), 1))
    return suite.score_predictions(dataset, probabilities, model.decide(probabilities)) | {
        "row_count": len(indices),
        "constant": suite.score_predictions(dataset, constant)["ranking"],
    }


def time_encoder(library: str, python: str, datasets: list[str]) -> list[dict[str, object]]:
    """Returns the texts per CPU second of each data set, after a warm-up."""
    tables = (suite.load_dataset(dataset)[0].features for dataset in datasets)
    batches = [table.factorize(0)[0][:_TIMED_TEXT_COUNT] for table in tables]
    output = subprocess.check_output(
        [python, "-c", _TIMING_SCRIPT.format(loader=_LOADERS[library])],
        input=json.dumps([ENCODER, batches]),
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"},
    )
    return [
        {"dataset": dataset, "speed": _TIMED_TEXT_COUNT / seconds}
        for dataset, seconds in zip(datasets, json.loads(output.splitlines()[-1]), strict=True)
    ]


def write_scores(run: Run) -> None:
    cases = [
        {"dataset": dataset, "rows": rows, "encoder": encoder, "seed": seed}
        for dataset in run.datasets
        for rows in (["few"] if run.quick else ["few", "all"])
        for encoder in (False, True)
        for seed in (run.seeds if rows == "few" else run.seeds[:1])
    ]
    results = run.compute_steps(score_classifier, cases).drop(columns="seed")
    means = results.groupby(["encoder", "rows", "dataset"], sort=False).mean()
    scores = ["ranking", "micro_f1", "macro_ap"]
    table = means.loc[False].join(means.loc[True][scores].add_suffix("_encoder")).reset_index()
    overall = table.groupby("rows").mean(numeric_only=True).reset_index().assign(dataset="mean")
    run.write_table("scores", pd.concat([table, overall]))


def write_speeds(run: Run, baseline_python: str | None) -> None:
    pythons = {"granjax": sys.executable, "sentence-transformers": baseline_python}
    cases = [
        {"library": library, "python": python, "datasets": list(run.datasets)}
        for library, python in pythons.items()
        if python
    ]
    speeds = run.compute_steps(time_encoder, cases)
    table = speeds.pivot(index="dataset", columns="library", values="speed")
    run.write_table("speed", table.reset_index())


def main(run: Run) -> None:
    write_scores(run)
    write_speeds(run, getattr(flags.FLAGS, "baseline_python", None))


if __name__ == "__main__":
    flags.DEFINE_string("baseline_python", None, "an interpreter that has sentence-transformers")
    run_binary("pretrained", main, suite.TEXTS, ["disasters"], trials=2)
