import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import granjax
from experiments import accuracy, bello2020, carneros2012, extreme, pooling_worth, runs, sizes
from experiments.runs import Run


def test_run_resumes_after_interruption(tmp_path):
    calls = []

    def compute_square(number):
        calls.append(number)
        return {"square": np.float32(number**2)}

    Run(tmp_path).compute_steps(compute_square, [{"number": 2}, {"number": 3}])
    record = tmp_path / "steps.jsonl"
    record.write_text(record.read_text()[:-4])
    table = Run(tmp_path).compute_steps(
        compute_square, [{"number": number} for number in (2, 3, 4)]
    )
    assert table["square"].tolist() == [4, 9, 16] and calls == [2, 3, 3, 4]


@pytest.mark.parametrize(
    ("path", "content", "is_recomputed"),
    [
        ("source/nn/model.py", "size = 2", True),
        ("source/new_module.py", "", True),
        ("site/example.dist-info/METADATA", "Name: example\nVersion: 2.0\n", True),
        ("source/nn/model.py", "size = 1", False),
        ("source/nn/model.pyc", "bytecode", False),
    ],
)
def test_run_resumes_only_with_same_source_and_versions(
    path, content, is_recomputed, tmp_path, monkeypatch
):
    for initial_path, initial_content in [
        ("source/nn/model.py", "size = 1"),
        ("site/example.dist-info/METADATA", "Name: example\nVersion: 1.0\n"),
    ]:
        (tmp_path / initial_path).parent.mkdir(parents=True)
        (tmp_path / initial_path).write_text(initial_content)
    monkeypatch.setattr(runs, "_SOURCE_DIRECTORIES", [tmp_path / "source"])
    monkeypatch.syspath_prepend(tmp_path / "site")

    first_run = Run(tmp_path)
    (tmp_path / path).write_text(content)  # while the first run still executes the old code
    assert first_run.compute_step(lambda: "old") == "old"
    assert Run(tmp_path).compute_step(lambda: "new") == ("new" if is_recomputed else "old")


def test_code_hash_covers_library_and_experiments():
    expected = {Path(module.__file__).parent for module in (granjax, accuracy)}
    assert set(runs._SOURCE_DIRECTORIES) == expected


def test_binary_records_flags_and_versions(tmp_path):
    command = [sys.executable, "-m", "experiments.bits", "--quick", "--seed=3"]
    subprocess.run(
        [*command, f"--output_dir={tmp_path}"], check=True, cwd=Path(__file__).parents[2]
    )
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["flags"]["seed"] == 3 and "jax" in record["packages"]
    errors = pd.read_csv(tmp_path / "errors.csv")
    assert (errors["granjax"] < errors["constant"]).all() and errors["ratio"].max() < 1.15


def test_bello2020_writes_tables_and_figures(tmp_path):
    bello2020.main(Run(tmp_path, ["200_rows"], quick=True))
    row = pd.read_csv(tmp_path / "table_2.csv").iloc[0]
    assert (row["pooled_features"], row["pooled_labels"]) == (4, 4)
    assert row["default_lrap"] > row["lrap"] > row["constant_lrap"]
    assert (tmp_path / "figure_3.png").stat().st_size > 10_000


@pytest.mark.usefixtures("public")
def test_carneros2012_accuracy_exceeds_constant_baseline(tmp_path):
    carneros2012.main(Run(tmp_path, ["cancer1"], trials=2, quick=True))
    row = pd.read_csv(tmp_path / "table_2.csv").iloc[0]
    assert min(row["raw"], row["caim"], row["greedy_1"]) > 90 > row["constant"]


def test_pooling_worth_ranks_variants_above_constant_baseline(tmp_path):
    pooling_worth.main(Run(tmp_path, ["200_rows"], quick=True))
    ablations, associations = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col="variant")["split"]
        for name in ("parts", "associations")
    )
    assert (
        len(ablations) == 8
        and ablations["the default"] > ablations["no network"] > ablations["a constant"]
    )
    assert (
        len(associations) == 5
        and associations.drop("a constant").min() > associations["a constant"] + 0.3
    )


def test_suite_scores_and_parameter_budget_on_generated_text(tmp_path, monkeypatch, rng):
    (tmp_path / "suite").mkdir()
    monkeypatch.setenv("GRANJAX_DATA", str(tmp_path))
    words = rng.choice([f"word{k}" for k in range(40)], (500, 8))
    tags = ["|".join(f"t{k}" for k in range(4) if f"word{k}" in row) for row in words]
    table = pd.DataFrame({"text": list(map(" ".join, words)), "tags": tags})
    table[:400].to_csv(tmp_path / "suite/netflix-train.csv.gz", index=False)
    table[400:].to_csv(tmp_path / "suite/netflix-test.csv.gz", index=False)
    (tmp_path / "suite/peers.tsv").write_text(
        "set\tranking\tmicro_f1\tmacro_ap\nnetflix\t1\t1\t1\n"
    )
    monkeypatch.setattr(sizes, "BUDGET_FRACTIONS", (0.5,))
    accuracy.main(Run(tmp_path, ["netflix"]))
    sizes.main(Run(tmp_path, ["netflix"]))
    row = pd.read_csv(tmp_path / "suite_micro_f1.csv").iloc[0]
    assert min(row["granjax"], row["svm"]) > 0.9 > 0.5 > row["constant"]
    weights = pd.read_csv(tmp_path / "means.csv", index_col="model")["parameters"]
    assert 0 < weights["granjax, 50%"] <= weights["SVM on words"] / 2


def test_extreme_scores_predictions_by_tag_name(tmp_path, monkeypatch, rng):
    (tmp_path / "extreme").mkdir()
    monkeypatch.setenv("GRANJAX_DATA", str(tmp_path))
    texts = [f"about word{i} and word{j}" for i, j in rng.integers(0, 8, (500, 2))]
    tags = ["|".join(sorted({word[1:] for word in text.split()[1::2]})) for text in texts]
    table = pd.DataFrame({"text": texts, "tags": tags})
    table[:300].to_csv(tmp_path / "extreme/words-train.csv.gz", index=False)
    table[300:].to_csv(tmp_path / "extreme/words-test.csv.gz", index=False)
    extreme.main(Run(tmp_path, ["words"]))
    precisions = pd.read_csv(tmp_path / "scores.csv", index_col="method")["p1"]
    assert precisions["granjax"] > 90 > 40 > precisions["constant"]


def test_accuracy_scores_granjax_and_baselines(tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "BASELINES", ("logistic", "forest"))
    accuracy.main(Run(tmp_path, ["200_rows"]))
    row = pd.read_csv(tmp_path / "lrap.csv").iloc[0]
    assert min(row["granjax"], row["logistic"], row["forest"]) > row["constant"] + 0.3
