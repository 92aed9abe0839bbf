"""The commands that apply a saved classifier to labelled rows."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.preprocessing import MultiLabelBinarizer

import granjax
from granjax.cli.main import main

TAGS = ["=late", "<b>lost", "refund"]


def build_tickets(row_count, seed):
    """Each tag has a word, which is right for 19 of 20 rows."""
    rng = np.random.default_rng(seed)
    has_word = rng.random((row_count, 3)) < 0.35
    has_tag = has_word ^ (rng.random((row_count, 3)) < 0.05)
    filler = rng.choice(["the", "parcel", "was", "quite", "today", "again"], (row_count, 6))
    words = np.where(has_word, ["delayed", "vanished", "money"], "so")
    return pd.DataFrame(
        {
            "ticket": [f"{index:05}" for index in range(row_count)],
            "note": list(map(" ".join, np.hstack([filler, words]))),
            "price": [f"{price},5" for price in rng.integers(90, size=row_count)],
            "tags": ["|".join(np.compress(row, TAGS)) for row in has_tag],
        }
    )


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("production")
    build_tickets(500, 0).to_csv(directory / "old.csv", index=False)
    paths = [f"--data={directory}/old.csv", f"--model={directory}/m.npz"]
    assert main(["fit", *paths, "--labels=tags", "--id=ticket", "--n_members=1"]) == 0
    return directory / "m.npz"


@pytest.fixture
def tickets(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.npz").write_bytes(model_path.read_bytes())
    (frame := build_tickets(400, 1)).to_csv("new.csv", index=False)
    return frame


def encode_tags(cells):
    lists = [cell.split("|") if cell else [] for cell in cells]
    return MultiLabelBinarizer(classes=TAGS).fit_transform(lists)


def predict_tags(frame, path="m.npz"):
    return encode_tags(map("|".join, granjax.load(path).predict(frame[["note", "price"]])))


def test_evaluate_scores_saved_model_on_all_rows(tickets, run_command):
    tickets.iloc[:, ::-1].to_csv("new.csv", index=False)
    result = json.loads(run_command("evaluate --model=m.npz --data=new.csv --json"))
    y_true, predicted = encode_tags(tickets["tags"]), predict_tags(tickets)
    assert result["test_rows"] == 400 and result["threshold"] == granjax.load("m.npz").threshold_
    assert result["scores"]["micro_f1"] == pytest.approx(
        f1_score(y_true, predicted, average="micro")
    )
    assert result["labels_per_row"] == pytest.approx(
        {"predicted": predicted.sum() / 400, "actual": y_true.sum() / 400}
    )


def test_evaluate_reads_renamed_long_and_binary_labels(tickets, run_command):
    tickets = tickets[tickets["tags"] != ""]
    tickets.to_csv("new.csv", index=False)
    tickets.rename(columns={"tags": "topics"}).to_csv("renamed.csv", index=False)
    tickets.assign(tags=tickets["tags"].str.split("|")).explode("tags").to_csv(
        "long.csv", index=False
    )
    columns = dict(zip(TAGS, encode_tags(tickets["tags"]).T, strict=True))
    tickets.drop(columns="tags").assign(**columns).to_csv("binary.csv", index=False)
    expected, *actual = (
        json.loads(run_command(f"evaluate --model=m.npz --json --data={arguments}"))["scores"]
        for arguments in (
            "new.csv",
            "renamed.csv --labels=topics",
            "long.csv",
            "binary.csv --labels=-3",
        )
    )
    assert actual == [pytest.approx(expected)] * 3


def test_report_of_saved_model_lists_new_tag_and_escapes_markup(tickets, run_command):
    tickets.loc[:9, "tags"], tickets.loc[10:19, "tags"] = "<i>new", "?"
    tickets.to_csv("new.csv", index=False)
    output = run_command("evaluate --model=m.npz --data=new.csv --report=r.html")
    assert "3 tags; threshold 0." in output and "pooled to" not in output
    page = Path("r.html").read_text()
    assert "<td>&lt;i&gt;new</td><td>10</td>" in page and "<b>lost" not in page
    assert 'id="thresholds"' in page and 'id="confusions"' in page and "[_" not in page


@pytest.mark.parametrize("label_columns", [["kind"], ["bits"], ["y_0"], ["y_0", "y_1"]])
def test_saved_model_scores_equal_those_of_test_flag(
    tagged, tmp_path, monkeypatch, run_command, label_columns
):
    monkeypatch.chdir(tmp_path)
    x, y = tagged
    labels = pd.DataFrame({"kind": y[:, 0] + 2 * y[:, 1], "bits": y[:, :2].tolist()})
    labels = labels.assign(y_0=np.where(y[:, 0], "yes", "no"), y_1=y[:, 1])
    frame = pd.DataFrame(x[:, ::4], columns=list("abc")).join(labels[label_columns])
    frame[:200].to_csv("old.csv", index=False)
    frame[200:].to_csv("new.csv", index=False)
    training = f"--data=old.csv --labels={','.join(label_columns)} --max_parameters=100"
    run_command(f"fit {training} --model=m.npz")
    expected = json.loads(run_command(f"evaluate {training} --test=new.csv --json"))
    actual = json.loads(run_command("evaluate --model=m.npz --data=new.csv --json"))
    assert actual == expected | {"data": "new.csv"}


@pytest.mark.parametrize(
    ("flag", "thresholds"), [("0.93", 0.93), ("refund:1,=late:0,<b>lost:0.5", [0, 0.5, 1])]
)
def test_predict_threshold_is_exactly_a_comparison(tickets, run_command, flag, thresholds):
    run_command(f"predict --model=m.npz --data=new.csv --threshold={flag} --output=p.parquet")
    model = granjax.load("m.npz")
    order = list(map(model.label_names_.index, TAGS))
    expected = model.predict_proba(tickets[["note", "price"]])[:, order] >= thresholds
    actual = encode_tags(map("|".join, pd.read_parquet("p.parquet")["tags"]))
    assert expected.any() and (actual == expected).all()


@pytest.mark.parametrize(
    ("name", "metric"), [("precision", precision_score), ("recall", recall_score)]
)
def test_tune_saves_a_model_that_meets_the_target_on_new_rows(tickets, run_command, name, metric):
    original = Path("m.npz").read_bytes()
    output = run_command(f"tune --model=m.npz --data=new.csv --min_{name}=0.8 --output=t.npz")
    assert Path("m.npz").read_bytes() == original
    cells = encode_tags(tickets["tags"]), predict_tags(tickets, "t.npz")
    expected = [
        score(*cells, average="micro") for score in (precision_score, recall_score, f1_score)
    ]
    printed = list(map(float, output.split("after")[1].split()[:3]))
    assert printed == pytest.approx(expected, abs=1e-3)
    later = build_tickets(2000, 2)
    assert metric(encode_tags(later["tags"]), predict_tags(later, "t.npz"), average="micro") >= 0.8
    result = json.loads(run_command("evaluate --model=t.npz --data=new.csv --json"))
    assert (
        result["threshold"] == granjax.load("t.npz").threshold_ != granjax.load("m.npz").threshold_
    )


def test_tune_per_label_names_the_unreachable_label(tickets, run_command):
    tickets.loc[::2, "tags"] = tickets["tags"].str.replace(r"\|?refund", "", regex=True)
    tickets.to_csv("new.csv", index=False)
    output = run_command("tune --model=m.npz --data=new.csv --min_precision=0.8 --per_label")
    assert [line.split()[0] for line in output.splitlines() if "cannot reach" in line] == ["refund"]
    assert "Nothing was saved" in output


@pytest.mark.parametrize("arguments", ["--model=m.npz", "--labels=tags --id=ticket --label_tree"])
def test_audit_lists_injected_errors_with_ids_and_reasons(tickets, run_command, arguments):
    has_words = [tickets["note"].str.contains(word) for word in ("delayed", "vanished", "money")]
    tickets["tags"] = ["|".join(np.compress(row, TAGS)) for row in np.transpose(has_words)]
    missing_row, wrong_row = (tickets["tags"].eq(tags).argmax() for tags in ("=late", ""))
    tickets.loc[[missing_row, wrong_row], "tags"] = ["", "refund"]
    tickets.to_csv("new.csv", index=False)
    output = run_command(f"audit --data=new.csv {arguments} --folds=2 --max_errors=2")
    errors = pd.read_csv(io.StringIO(output), dtype=str).set_index("problem")
    columns = ["ticket", "row", "line", "label"]
    assert {problem: row.tolist() for problem, row in errors[columns].iterrows()} == {
        problem: [f"{row:05}", str(row + 1), str(row + 2), label]
        for problem, row, label in [
            ("missing", missing_row, "'=late"),
            ("wrong", wrong_row, "refund"),
        ]
    }
    assert errors.loc["missing", "reasons"].startswith("note: delayed +")


def test_audit_of_classes_suggests_the_true_class(tickets, run_command):
    tickets["kind"] = np.where(tickets["note"].str.contains("money"), "billing", "other")
    row = tickets["kind"].eq("billing").argmax()
    tickets.loc[[row, 399], "kind"] = ["other", "single"]
    tickets[["note", "kind"]].to_parquet("c.parquet")
    run_command("audit --data=c.parquet --labels=kind --folds=2 --label_tree --output=e.csv")
    errors = pd.read_csv("e.csv").set_index("row")
    assert errors.loc[row + 1, ["label", "top_label"]].tolist() == ["other", "billing"]
    assert "money -" in errors.loc[row + 1, "reasons"]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("predict --model=m.npz --data=new.csv --threshold=2", 2, "--threshold"),
        ("predict --model=m.npz --data=new.csv --threshold=spam:0.5", 2, "'spam'"),
        ("predict --model=m.npz --data=new.csv --threshold=0.5 --top_k=1", 2, "no effect"),
        ("tune --model=m.npz --data=new.csv --min_precision=90", 2, "below 1"),
        ("tune --model=m.npz --data=new.csv --min_precision=0.999", 1, "no threshold reaches"),
        ("tune --model=m.npz --data=new.csv --output=m.npz", 2, "would overwrite --model"),
        ("tune --model=m.npz --data=new.csv --output=t.csv", 1, ".npz"),
        ("audit --model=m.npz --data=new.csv --paper", 2, "--paper does not apply"),
        ("evaluate --model=m.npz", 2, "--model needs --data"),
        ("evaluate --model=m.npz --data=new.csv --folds=3", 2, "--folds does not apply"),
        ("evaluate --model=m.npz --data=new.csv --report=m.npz", 2, "would overwrite --model"),
        ("evaluate --model=m.npz --data=unlabelled.csv", 1, "name the labels with --labels"),
    ],
)
def test_bad_input_prints_one_line(tickets, capsys, command, status, message):
    tickets.drop(columns="tags").to_csv("unlabelled.csv", index=False)
    assert main(command.split()) == status
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out
