"""Commands never overwrite an input, leave a partial output, or drop a row."""

import gzip
import io
import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest

import granjax
from granjax.cli.main import main

TABLE = "a,b,日本\n" + "".join(f"{i % 10},{i % 7},{int(i % 10 > 4)}\n" for i in range(70))
ARFF = "% note\n@relation 'r: -C -1'\n@attribute a real\n@attribute y {0,1}\n@data\n0,0\n1,1\n"


def run_command(command):
    return main(command.split())


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    (directory / "t.csv").write_text(TABLE, encoding="utf-8")
    assert run_command(f"fit --data={directory}/t.csv --labels=-1 --model={directory}/m.npz") == 0
    return directory / "m.npz"


@pytest.fixture(autouse=True)
def home_directory(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("t.csv").write_text(TABLE, encoding="utf-8")
    Path("m.npz").write_bytes(model_path.read_bytes())


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "paths",
    [
        "--data=~/t.csv --output=t.csv",
        "--data=t.csv --output=~/t.csv",
        "--data=t.csv --output=hard.csv",
        "--data=t.csv --output=soft.csv",
        "--data=t.csv --output=~/m.npz",
        "--data=- --output=t.csv",
        "--data=x.arff --output=x.xml",
        "--data=scene --output=multilabel/scene.arff",
    ],
)
def test_output_that_aliases_an_input_is_rejected(paths, capsys, monkeypatch):
    os.link("t.csv", "hard.csv")
    os.symlink("t.csv", "soft.csv")
    os.mkdir("multilabel")
    for name in ("x.arff", "x.xml", "multilabel/scene.arff"):
        Path(name).write_text(ARFF)
    monkeypatch.setenv("GRANJAX_DATA", "~")
    before = read_all_files()
    with open("t.csv") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert run_command(f"predict --model=m.npz {paths}") == 2
    assert "would overwrite" in capsys.readouterr().err and read_all_files() == before


def test_tilde_expands_in_every_path():
    assert run_command("predict --model=~/m.npz --data=~/t.csv --output=~/o.csv") == 0
    granjax.save(granjax.load("~/m.npz"), "~/copy.npz")
    assert sorted(os.listdir()) == ["copy.npz", "m.npz", "o.csv", "t.csv"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_failed_output_keeps_the_existing_model(capsys):
    before = read_all_files()
    assert run_command("discretize --data=t.csv --model=m.npz --output=/dev/full") == 1
    assert "No space" in capsys.readouterr().err and read_all_files() == before


def test_model_is_saved_despite_broken_pipe(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert run_command("discretize --data=t.csv --model=m.npz") == 0
    assert isinstance(granjax.load("m.npz"), granjax.ELMDiscretizer)


def test_output_format_follows_the_file_suffix():
    os.mkdir("a.tsv")
    for name in ("o.parquet", "a.tsv/o.csv", "o.tsv.gz"):
        assert run_command(f"discretize --data=t.csv --output={name}") == 0
    expected = pd.read_csv("a.tsv/o.csv")
    assert expected.shape[1] > 1 and pd.read_csv("o.tsv.gz", sep="\t").equals(expected)
    assert pd.read_parquet("o.parquet").astype("int64").equals(expected)
    assert Path("o.tsv.gz").read_bytes()[10:16] == b"o.tsv\0"  # the name in gzip's header


@pytest.mark.parametrize(
    "flag",
    ["output=o.xlsx", "output=o.parquet.gz", "output=o.csv.zip", "model=n.npz.gz", "report=r.pdf"],
)
def test_unsupported_output_suffix_is_rejected(flag, capsys):
    before = read_all_files()
    assert run_command(f"discretize --data=t.csv --{flag}") == 1
    assert "the format that its name says" in capsys.readouterr().err and read_all_files() == before


def test_report_can_be_compressed():
    assert run_command("discretize --data=t.csv --report=r.html.gz") == 0
    assert b"data:image/png" in gzip.decompress(Path("r.html.gz").read_bytes())


@pytest.mark.parametrize("text", ["a,y\n0,0\n1,1\n", ARFF])
def test_dash_means_standard_input_and_output(text, capsys, monkeypatch):
    Path("piped").write_text(text)
    with open("piped") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert run_command("discretize --data=- --labels=y --output=-") == 0
    assert capsys.readouterr().out == "a>=0.5,y\n0,0\n1,1\n"


def test_standard_output_is_utf_8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run_command("predict --model=m.npz --data=t.csv") == 0
    assert sys.stdout.buffer.getvalue().startswith("日本\n".encode())


def test_empty_row_gets_a_prediction_unless_trailing(capsys):
    Path("new.csv").write_text("a,b\n9,1\n,\n\n0,1\n9,1\n,\n")
    assert run_command("predict --model=m.npz --data=new.csv") == 0
    _, *rows = capsys.readouterr().out.split()
    assert len(rows) == 4 and [rows[0], *rows[2:]] == ["1", "0", "1"]


def test_discretize_and_transform_preserve_empty_rows(capsys):
    Path("g.csv").write_text("a,y\n0,u\n,\n1,v\n")
    assert run_command("discretize --data=g.csv --labels=y --model=d.npz") == 0
    bits = capsys.readouterr().out
    assert [row.split(",")[-1] for row in bits.split()] == ["y", "u", "", "v"]
    assert run_command("transform --data=g.csv --model=d.npz") == 0
    assert capsys.readouterr().out == bits
    Path("b.csv").write_text("a>=0.5,y\n0,u\n,\n1,v\n")
    assert run_command("transform --data=b.csv --model=d.npz --inverse") == 0
    assert capsys.readouterr().out.split()[2] == ","


def test_class_and_category_spellings_are_preserved(capsys):
    Path("c.csv").write_text("code,agent\n" + "007,007\n7,7\nx,9007199254740993\n" * 40)
    Path("new.csv").write_text("code,other\n007,1\n7,1\n")
    assert run_command("fit --data=c.csv --labels=agent --model=c.npz") == 0
    capsys.readouterr()
    assert run_command("predict --data=new.csv --model=c.npz") == 0
    assert capsys.readouterr().out == "agent\n007\n7\n"


def test_label_only_in_test_file_counts_as_false_negative(capsys):
    Path("train.svm").write_text("1 1:1\n2 2:1\n" * 40)
    Path("test.svm").write_text("1,3 1:1\n2 2:1\n")
    assert run_command("evaluate --data=train.svm --test=test.svm --json") == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert (scores["micro_f1"], scores["macro_f1"]) == pytest.approx((4 / 5, 2 / 3))
