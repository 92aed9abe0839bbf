import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from granjax.cli.main import main


@pytest.fixture
def table(tagged, tmp_path, monkeypatch):
    x, y = tagged
    frame = pd.DataFrame(x[:, ::3].round(3), columns=["a", "b", "=1+1", "$d_$"])
    frame = frame.assign(
        kind=np.where(y[:, 1], "<b>x</b>", "y"), tag_1=y[:, 0], **{"tag_<i>": y[:, 2]}
    )
    frame.loc[::20, "b"] = np.nan
    monkeypatch.chdir(tmp_path)
    frame.to_csv("t.csv", index=False)
    return frame


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype=str)


def test_evaluate_runs_as_a_process_without_flags(tmp_path):
    environment = os.environ | {"GRANJAX_CACHE": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    output = subprocess.check_output(
        [sys.executable, "-m", "granjax", "evaluate"], env=environment, text=True
    )
    model_score, constant_score = map(float, output.split("micro-F1")[1].split()[:2])
    assert model_score > 0.97 > constant_score and "labels per row predicted" in output
    assert (tmp_path / "compiled").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("split_flag", ["--folds=2", "--test=t.csv"])
def test_evaluate_reads_flagfile_and_prints_json(table, run_command, split_flag):
    Path("flags").write_text("--data=t.csv\n--labels=tag_*\n")
    result = json.loads(run_command(f"evaluate --flagfile=flags {split_flag} --json"))
    assert result["test_rows"] == 300
    assert result["scores"]["micro_f1"] > 0.8 > result["constant"]["micro_f1"]


def test_fit_writes_report_and_predict_matches_columns_by_name(table, run_command):
    run_command("fit --data=t.csv --labels -2 --model=m.npz --report=r.html --feature_layers=1")
    page = Path("r.html").read_text()
    assert (
        "tag_&lt;i&gt;" in page
        and "<i>" not in page
        and "http" not in page.replace("base64", "")[:3000]
    )
    assert page.count("data:image/png") == 4
    table.iloc[:, 4::-1].assign(extra="?").to_csv("new.csv", index=False)
    predicted = run_command("predict --model=m.npz --data=new.csv")
    assert predicted == run_command("predict --model=m.npz --data=t.csv")
    assert (parse_csv(predicted).astype(int) == table.iloc[:, -2:]).mean().min() > 0.8
    run_command("predict --model=m.npz --data=new.csv --probabilities --output=p.csv")
    assert 0 < pd.read_csv("p.csv")["tag_1"].median() < 1


def test_single_label_table_predicts_classes(table, run_command):
    table.assign(kind=np.array(["lo", "mid", "hi"])[np.digitize(table["a"], [-0.5, 0.5])]).to_csv(
        "c.csv", index=False
    )
    assert (
        json.loads(run_command("evaluate --data=c.csv --labels=kind --json"))["scores"][
            "subset_accuracy"
        ]
        > 0.8
    )
    run_command("fit --data=c.csv --labels=kind --model=m.npz")
    assert set(parse_csv(run_command("predict --model=m.npz --data=c.csv"))["kind"]) == {
        "lo",
        "mid",
        "hi",
    }


@pytest.mark.parametrize("method", ["elm", "caim"])
def test_discretize_copies_labels_and_transform_reproduces_it(table, run_command, method):
    table.assign(tag_1=np.where(table["tag_1"], "007", "TRUE")).to_csv("t.csv", index=False)
    bits = run_command(
        f"discretize --data=t.csv --labels=tag_1 --method={method} --model=m.npz --report=r.html"
    )
    assert parse_csv(bits)["tag_1"].tolist() == pd.read_csv("t.csv", dtype=str)["tag_1"].tolist()
    assert not any(name.startswith("=") for name in parse_csv(bits))
    assert run_command("transform --model=m.npz --data=t.csv") == bits
    assert "data:image/png" in Path("r.html").read_text()


def test_inverse_transform_reconstructs_table(table, run_command):
    run_command(
        "discretize --data=t.csv --labels=tag_* --max_error=0.03 --model=m.npz --output=b.csv"
    )
    reconstructed = pd.read_csv(
        io.StringIO(run_command("transform --model=m.npz --data=b.csv --inverse"))
    )
    assert reconstructed["kind"].equals(table["kind"]) and reconstructed["tag_1"].equals(
        table["tag_1"]
    )
    assert np.corrcoef(reconstructed["a"], table["a"])[0, 1] > 0.95


def test_label_targets_cut_at_the_label_boundary(table, run_command):
    table.assign(high=table["a"].rank(pct=True) > 0.8).to_csv("t.csv", index=False)
    bits = parse_csv(run_command("discretize --data=t.csv --labels=high --targets=labels --bits=1"))
    assert bits.columns[0].startswith("a>=")
    assert np.mean((bits.iloc[:, 0].astype(int) > 0) == (table["a"].rank(pct=True) > 0.8)) > 0.98


def test_dates_missing_values_and_categories_round_trip(table, run_command):
    days, zips = ["2025-03-01", "2025-03-02", ""], ["007", "12", ""]
    rows = [f"{day},{code}\n" for day in days for code in zips if day or code]
    text = "".join(["day,zip\n", *rows])
    Path("d.csv").write_text(text)
    run_command(
        "discretize --data=d.csv --kinds=zip:category --model=m.npz --output=b.csv --report=r.html"
    )
    assert "day>=2025-03-02" in Path("b.csv").read_text()
    assert "2025-03-02" in Path("r.html").read_text()
    assert run_command("transform --model=m.npz --data=b.csv --inverse") == text


def test_report_shows_badly_coded_column_and_oblique_bits(table, run_command):
    table.loc[0, "a"] = 1e6
    table.to_csv("t.csv", index=False)
    run_command(
        "discretize --data=t.csv --units=random --bits=40 --model=m.npz --output=b.csv "
        "--report=r.html"
    )
    page = Path("r.html").read_text()
    assert re.search("<td>a</td>.*coded badly", page) and "Oblique bits" in page
    assert len(parse_csv(run_command("transform --model=m.npz --data=b.csv --inverse"))) == len(
        table
    )


def test_complexity_of_parity_is_one(table, run_command):
    Path("xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    assert "1.0000" in run_command("complexity --data=xor.csv --labels=y")
    assert (
        json.loads(run_command("complexity --data=t.csv --labels=tag_1 --json"))["complexity"] < 0.3
    )


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train", 2, "not a command"),
        ("fit --data=t.csv", 2, "--model is required"),
        ("fit t.csv --data=t.csv --model=m.npz", 2, "unexpected argument"),
        ("fit --data=t.csv --model=m.npz", 1, "--labels"),
        ("fit --data=t.csv --model=m.npz --labels=tag1", 1, "did you mean 'tag_1'"),
        ("fit --data=t.csv --model=m.npz --labels=-2 --activation=x", 1, "activation"),
        ("fit --data=t.csv --model=no/m.npz --labels=-2", 1, "no directory"),
        ("fit --data=gone.csv --model=m.npz", 1, "no such file"),
        ("predict --data=t.csv --model=t.csv", 1, "not a granjax model"),
        ("discretize --data=t.csv --output=t.csv", 2, "would overwrite"),
        ("discretize --data=t.csv --method=caim --output=o.csv", 1, "--labels"),
        ("discretize --data=t.csv --targets=labels --output=o.csv", 1, "--labels"),
    ],
)
def test_bad_input_prints_one_line_and_writes_no_file(table, capsys, command, status, message):
    assert main(command.split()) == status
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out
    assert os.listdir() == ["t.csv"]


def test_help_lists_commands_and_flags(run_command):
    assert "discretize" in run_command("--help") and "--folds" in run_command("evaluate --help")
