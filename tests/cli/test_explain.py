import io
import shlex

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.cli.main import main

FIT_COMMAND = "fit --data=t.csv --labels=tags --id=key --n_members=2"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory, rng = tmp_path_factory.mktemp("explain"), np.random.default_rng(0)
    price, fault = rng.integers(10, 90, 400), rng.choice(["broken", "delayed", "lovely"], 400)
    filler = rng.choice(["the", "parcel", "was", "quite", "today", "again", "box"], (400, 5))
    frame = pd.DataFrame({"key": [f"k{row}" for row in range(400)], "price": price})
    frame["note"] = [" ".join([*words, word]) for words, word in zip(filler, fault, strict=True)]
    frame["tags"] = [
        f"{'cost:low' if row_price < 50 else 'dear'}{';refund' * (word == 'broken')}"
        for row_price, word in zip(price, fault.tolist(), strict=True)
    ]
    frame.to_csv(model_directory / "t.csv", index=False)
    (model_directory / "new.csv").write_text(
        'key,price,note\n"a\n\x1b",12,It was broken\nb,88,lovely\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(model_directory)
        assert main(f"{FIT_COMMAND} --model=m.npz".split()) == 0
    return model_directory


@pytest.fixture
def run_command(model_directory, monkeypatch, capsys):
    monkeypatch.chdir(model_directory)

    def run_and_capture(command, status=0):
        capsys.readouterr()
        assert main(shlex.split(command)) == status
        return capsys.readouterr()[bool(status)]

    return run_and_capture


def test_top_k_writes_ids_and_highest_probabilities(run_command):
    top, all_probabilities = (
        pd.read_csv(
            io.StringIO(run_command(f"predict --model=m.npz --data=t.csv {flag}")), index_col="key"
        )
        for flag in ("--top_k=2", "--probabilities")
    )
    assert list(top) == ["label_1", "probability_1", "label_2", "probability_2"]
    np.testing.assert_array_equal(top["probability_1"], all_probabilities.max(axis=1))
    np.testing.assert_array_equal(top["probability_2"], all_probabilities.median(axis=1))
    assert [all_probabilities.loc[cell] for cell in top["label_2"].items()] == top[
        "probability_2"
    ].tolist()


def test_explain_prints_tags_with_contributing_words_and_values(run_command):
    lines = run_command("explain --model=m.npz --data=new.csv --reasons=1").splitlines()
    words = [[word for word in line.split() if word[0] not in "(+"] for line in lines]
    assert sorted(words[1:3]) == [["cost:low", "price=12"], ["refund", "note:", "broken"]]
    assert [words[0], *words[3:]] == [["row", "1:", "a"], ["row", "2:", "b"], ["dear", "price=88"]]


def test_explain_accepts_rows_and_label(run_command):
    lines = run_command(
        "explain --model=m.npz --data=t.csv --rows=400,2-3 --label=refund"
    ).splitlines()
    assert lines[::2] == ["row 400: k399", "row 2: k1", "row 3: k2"]
    is_broken = pd.read_csv("t.csv")["tags"].str.contains("refund")[[399, 1, 2]]
    assert ["not predicted" not in line for line in lines[1::2]] == is_broken.tolist()
    assert run_command("explain --model=m.npz --data=t.csv").count("\nrow ") == 9


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain --rows=0", "rows are 1-2"),
        ("explain --rows=1-3", "rows are 1-2"),
        ("explain --rows=first", "looks like 3,7-9"),
        ("explain --label=refnud", "none of the model's"),
        ("predict --top_k=4", "the model's 3 labels"),
        ("predict --top_k=2 --probabilities", "leave out --probabilities"),
    ],
)
def test_bad_flags_print_one_line(run_command, command, message):
    (line,) = run_command(f"{command} --model=m.npz --data=new.csv", status=2).splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.3", 0.3),
        ("macro", "macro"),
        ("0.1,0.2,1", [0.1, 0.2, 1]),
        ("cost:low:0.9,refund:0.2", {"cost:low": 0.9, "refund": 0.2}),
    ],
)
def test_threshold_flag_is_parsed_in_every_form(run_command, text, expected):
    run_command(f"{FIT_COMMAND} --model=custom.npz --threshold={text}")
    assert granjax.load("custom.npz").threshold == expected


def test_max_parameters_flag_is_passed_to_the_model(run_command):
    run_command(f"{FIT_COMMAND} --model=custom.npz --max_parameters=300")
    assert granjax.load("custom.npz").max_parameters == 300
