"""Tags, ids and the other column flags, from a file to the output."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.cli.main import main
from granjax.cli.splits import split_dataset
from granjax.data import list_syntax

TAG_NAMES = np.array(["cold", "wet", "windy"])
FIT_COMMAND = "fit --model=m.npz --n_members=1"


@pytest.fixture
def weather(tagged, tmp_path, monkeypatch):
    """Returns features with zero-padded ids, and each row's tags."""
    x, y = tagged
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(x[:, ::4].round(3), columns=["a", "b", "c"])
    frame["key"] = [f"{row:05}" for row in range(len(x))]
    return frame, [TAG_NAMES[row > 0].tolist() for row in y[:, :3]]


@pytest.fixture
def run_command(capsys):
    def run_and_capture(command):
        status, streams = main(command.split()), capsys.readouterr()
        assert status == 0, streams.err
        return streams

    return run_and_capture


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("syntax", ["; ", list_syntax.PYTHON])
def test_predict_writes_ids_and_tags_in_the_training_syntax(weather, run_command, syntax):
    frame, tag_lists = weather
    cells = [list_syntax.join_tags(row, syntax) for row in tag_lists]
    frame.assign(tags=cells, leak=cells).to_csv("t.csv", index=False)
    summary = run_command(f"{FIT_COMMAND} --data=t.csv --labels=tags --id=key --drop=leak").out
    assert "--id: 'key'; --drop: 'leak'" in summary
    frame.to_csv("new.csv", index=False)
    predicted = parse_csv(run_command("predict --model=m.npz --data=new.csv").out)
    assert list(predicted) == ["key", "tags"] and predicted["key"].tolist() == list(frame["key"])
    assert (predicted["tags"] == cells).mean() > 0.6
    probabilities = run_command("predict --model=m.npz --data=new.csv --probabilities").out
    assert probabilities.startswith("key,cold,wet,windy\n00000,")
    frame.drop(columns="key").to_csv("bare.csv", index=False)
    assert "no column 'key'" in run_command("predict --model=m.npz --data=bare.csv").err


def test_tag_only_in_test_file_counts_as_false_negative(weather, run_command):
    frame, tag_lists = weather
    frame.assign(tags=list(map("|".join, tag_lists))).to_csv("t.csv", index=False)
    frame.assign(tags=["|".join([*row, "new"]) for row in tag_lists]).to_csv("u.csv", index=False)
    output = run_command(
        "evaluate --data=t.csv --test=u.csv --labels=tags --id=key --n_members=1 --json"
    )
    scores = json.loads(output.out)["scores"]
    assert scores["subset_accuracy"] == 0 and scores["roc_auc"] > 0.9
    assert "--id: 'key'" in output.err


def test_single_partly_known_label_gets_binary_scores(weather, run_command):
    frame, tag_lists = weather
    wet = pd.Series(["wet" in row for row in tag_lists]).astype(object).mask(frame.index % 4 == 0)
    frame.assign(wet=wet, w=1 + frame.index % 2).to_csv("t.csv", index=False)
    lines = run_command(
        "evaluate --data=t.csv --labels=wet --groups=key --weights=w --n_members=1"
    ).out
    table = {line[:17].strip(): line[17:].split() for line in lines.splitlines()[5:]}
    assert list(table) == ["ROC-AUC", "average precision", "F1", "accuracy", "Brier score"]
    assert float(table["ROC-AUC"][0]) > 0.9 and table["ROC-AUC"][1] == "0.500"
    assert "weights count in fitting, not in the scores" in lines


def test_fasttext_model_predicts_unlabelled_lines(weather, run_command):
    words = {"cold": "ice", "wet": "rain", "windy": "gale"}
    lines = [
        f"{list_syntax.join_tags(row, list_syntax.FASTTEXT)} on day {day} we saw, "
        + " and ".join(map(words.get, row))
        for day, row in enumerate(weather[1])
    ]
    Path("t.txt").write_text("\n".join(lines))
    Path("new.txt").write_text("on day 7 we saw, ice and gale\non day 9 we saw, rain\n")
    run_command(f"{FIT_COMMAND} --data=t.txt")
    expected = "tags\n__label__cold __label__windy\n__label__wet\n"
    assert run_command("predict --model=m.npz --data=new.txt").out == expected


def test_discretize_writes_ids_before_bits(weather, run_command):
    weather[0].to_csv("t.csv", index=False)
    bits = run_command("discretize --data=t.csv --id=key --drop=c --bits=4 --model=m.npz").out
    assert parse_csv(bits).iloc[:, 0].tolist() == list(weather[0]["key"])
    assert granjax.load("m.npz").input_names_ == ["a", "b"]
    assert run_command("transform --model=m.npz --data=t.csv").out == bits


def test_duplicates_and_groups_stay_in_one_fold(weather, rng):
    frame = weather[0].assign(y=rng.integers(0, 2, 300))
    pd.concat([frame] * 2).assign(ward=np.arange(1, 601) // 2 % 150).to_csv("t.csv", index=False)
    for groups in (None, "ward"):
        data = granjax.read_dataset("t.csv", "y", id="key,ward", groups=groups)
        data.ids["ward"] = data.ids["ward"] if groups else data.ids["key"]
        for training, test in split_dataset(SimpleNamespace(data="t.csv", seed=0), data, 3):
            assert not any(training.ids[name].isin(test.ids[name]).any() for name in data.ids)


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [("--kinds=a", 2, "--kinds looks like"), ("--weights=a", 1, "a weight must be")],
)
def test_invalid_column_flag_reports_error(weather, capsys, flag, status, message):
    weather[0].assign(y=1).to_csv("t.csv", index=False)
    assert main(["evaluate", "--data=t.csv", "--labels=y", flag]) == status
    assert message in capsys.readouterr().err
