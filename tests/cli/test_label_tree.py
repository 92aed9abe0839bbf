"""The commands with thousands of tags."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.cli.main import main
from granjax.report.label_tree import build_tree_section

TOPIC_COUNT = 40
LABEL_FLAGS = "--labels=tags --kinds=tags:tags"


def build_articles(row_count, rare_count):
    """Each row has its topic's word and tag, and `rare_count` tags that no other row has."""
    rng = np.random.default_rng(0)
    topics = np.arange(row_count) % TOPIC_COUNT
    filler = rng.choice(["the", "new", "study", "shows", "more", "than"], (row_count, 6))
    texts = [f"{' '.join(words)} w{topic}x" for words, topic in zip(filler, topics, strict=True)]
    tags = [
        "|".join([f"<b>{topic}", *(f"r{row}_{index}" for index in range(rare_count))])
        for row, topic in enumerate(topics)
    ]
    return pd.DataFrame({"text": texts, "tags": tags})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("tree")
    build_articles(420, 10).to_csv(path / "t.csv", index=False)
    paths = [f"--data={path}/t.csv", f"--model={path}/m.npz"]
    assert main(["fit", *paths, *LABEL_FLAGS.split()]) == 0
    return path


@pytest.fixture(autouse=True)
def change_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


def test_evaluate_prints_ranking_scores_and_reports_the_tree(run_command):
    frame = build_articles(600, 10)
    frame.loc[::7, "tags"] = "?"
    frame.to_csv("partial.csv", index=False)
    output = run_command(f"evaluate --data=partial.csv {LABEL_FLAGS} --report=r.html")
    assert "tags in a label tree" in output and "nDCG at 5" in output
    score, constant = map(float, output.split("precision at 1")[1].split()[:2])
    assert score > 0.9 and constant < 0.1
    page = Path("r.html").read_text()
    assert "<details" in page and not re.search(r"<b>\d+<", page) and len(page) < 600_000


def test_predict_and_explain_name_the_topic(run_command):
    best = pd.read_csv(io.StringIO(run_command("predict --model=m.npz --data=t.csv --top_k=2")))
    assert best["label_1"].tolist() == [f"<b>{row % TOPIC_COUNT}" for row in range(420)]
    output = run_command("explain --model=m.npz --data=t.csv --rows=4 --reasons=1")
    assert re.search(r"<b>3 \(.*\): w3x \+", output)


def test_probabilities_past_the_limit_are_refused_naming_top_k(monkeypatch, capsys):
    monkeypatch.setattr("granjax.cli.predict.MAX_DENSE_CELLS", 10**6)
    assert main(["predict", "--model=m.npz", "--data=t.csv", "--probabilities"]) == 1
    assert "--top_k" in capsys.readouterr().err


def test_label_tree_flag_overrides_the_label_count(run_command, monkeypatch):
    build_articles(80, 0).to_csv("few.csv", index=False)
    command = f"fit --data=few.csv {LABEL_FLAGS} --model=few.npz --max_parameters=2000"
    assert "40 tags in a label tree" in run_command(f"{command} --label_tree")
    monkeypatch.setattr("granjax.estimators.label_tree_choice.MIN_TREE_LABELS", 10)
    assert "label tree" in run_command(command)
    assert "label tree" not in run_command(f"{command} --label_tree=false")


def test_tree_section_matches_label_pools():
    model = granjax.load("m.npz")
    pools, root = model.label_pools().set_index("name")["pool"], build_tree_section(model)
    assert (root["label_count"], root["pool_count"]) == (len(pools), pools.nunique())
    for child in root["children"]:
        (pool,) = set(pools[child["names"]])
        assert child["label_count"] == (pools == pool).sum()
        frequency = model.label_frequency_[pools[model.label_names_].to_numpy() == pool].sum()
        assert child["fraction"] == pytest.approx(frequency / 11, rel=1e-3)
