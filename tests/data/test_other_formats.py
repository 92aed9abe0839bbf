import datetime
import os
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import granjax

PROBEN1 = (
    "bool_in=0\nreal_in=2\nbool_out=2\nreal_out=0\n"
    "training_examples=1\nvalidation_examples=0\ntest_examples=1\n0.1 0.2 1 0\n0.3 0.4 0 1\n"
)
SAMPLES = {
    "x.dt": PROBEN1,
    "x.txt": "3 4 3\n0,2 0:1 3:2.5\n 1:1\n1 2:7\n",
    "x.csv": 'Title\na;b;"c";y\n1,5;2024-01-02;"u;v";yes\n2;2024-01-03;w;no\n',
    "x.arff": "@relation 'r: -C -1'\n@attribute a real\n@attribute 'b' {u,'v w'}\n"
    "@attribute d date yyyy\n@attribute y {0,1}\n@data\n1,'v w',2001,1\n{0 2,1 u}\n",
}


def test_xmc_keeps_rows_without_labels_or_features(read):
    data = read("x.txt", "4 5 3\n0,2 3:2.5 0:1\n 1:1\n\n1\n")
    assert data.x.toarray().tolist() == [[1, 0, 0, 2.5, 0], [0, 1, 0, 0, 0], [0] * 5, [0] * 5]
    assert data.y.tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_libsvm_columns_align_although_index_0_is_unused(read):
    test = read("test.txt", "1 1:5 9:1\n", like=read("train.txt", "0 0:1 2:1\n1,2 1:1\n"))
    assert (test.x.toarray().tolist(), test.y.tolist()) == ([[0, 5, 0]], [[0, 1, 0]])
    assert read("x.svm", "-1 1:2\n+1 2:3\n").y.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.txt", "0 1:1\n0 2:x\n", "line 2"),
        ("x.txt", "0 2000000000:1\n", "past the limit"),
        ("x.txt", "1 1 99999999999\n0 1:1\n", "past the limit"),
        ("x.txt", "3 2 2\n0 1:1\n", "cut off"),
        ("x.dt", PROBEN1[:-4], "line 9 has 2 fields"),
        ("x.parquet", "PAR1", "Parquet"),
    ],
)
def test_errors_name_their_cause(read, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(name, text)


def test_reads_proben1_and_parquet(read, tmp_path):
    data = read("x.dt", PROBEN1)
    assert (data.x.tolist(), data.y.tolist()) == ([[0.1, 0.2], [0.3, 0.4]], [[1, 0], [0, 1]])
    pd.DataFrame({"n": [1, None], "w": ["u", "v"], "y": [True, False]}).to_parquet(
        tmp_path / "x.parquet"
    )
    data = granjax.read_dataset(tmp_path / "x.parquet", "y")
    assert data.x["w"].tolist() == ["u", "v"] and data.y.tolist() == [[1], [0]]


@pytest.mark.parametrize("name", SAMPLES)
def test_corrupted_files_are_read_or_rejected_with_one_line_error(read, name, rng):
    fragments, rejected_count = [*"{}',\"%?:;\n\t -.e09@=", "", "", "nan", "1e999"], 0
    for _ in range(int(os.environ.get("GRANJAX_FUZZ", 150))):
        text = SAMPLES[name]
        for index in rng.integers(0, len(text), rng.integers(1, 5)):
            text = text[:index] + rng.choice(fragments) + text[index + rng.integers(0, 4) :]
        try:
            assert read(name, text).x.shape[0] > 0
        except ValueError as error:
            rejected_count += 1
            assert name in str(error) and "\n" not in str(error).strip()
    assert rejected_count


def test_public_data_sets_match_across_formats(public):
    directory = Path(os.environ["GRANJAX_DATA"]) / "formats"
    if not directory.is_dir():
        pytest.skip("GRANJAX_DATA has no formats directory")
    for name, file, labels in [
        ("yeast", "yeast.csv.gz", -14),
        ("stackex_chess", "Stackex_chess-meka.arff.gz", None),
    ]:
        np.testing.assert_array_equal(public(directory / file, labels).x, public(name).x)
        np.testing.assert_array_equal(public(directory / file, labels).y, public(name).y)
    np.testing.assert_allclose(
        public(directory / "yeast_test.txt.gz").x.toarray()[0], public("yeast").x[0]
    )
    assert public(directory / "yeast_train.txt.gz").y.shape == (1500, 14)
    assert public(directory / "Music.arff").y.shape == (592, 6)
    assert public(directory / "Music_missing_classes.arff").y is None


def test_parquet_matches_equivalent_csv(tmp_path):
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "at": [datetime.time(9, 30), None, datetime.time(17)],
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "day": pd.period_range("2024-01-01", periods=3, freq="D"),
            "date": ["2024-01-02", "2024-03-04", None],
            "price": ["1,200.5", "?", "$3"],
            "key": [uuid.UUID(int=2**127 + 10 * 2**100 + number) for number in range(3)],
            "y": [2**53, 2**53 + 1, 7],
        }
    )
    frame.to_csv(tmp_path / "x.csv", index=False)
    keys = pyarrow.array([key.bytes for key in frame["key"]], pyarrow.uuid())
    table = pyarrow.Table.from_pandas(frame.drop(columns="key")).add_column(6, "key", keys)
    pyarrow.parquet.write_table(table, tmp_path / "x.parquet")
    parquet, csv = (granjax.read_dataset(tmp_path / name, "y") for name in ("x.parquet", "x.csv"))
    pd.testing.assert_frame_equal(parquet.x, csv.x)
    assert parquet.y.tolist() == csv.y.tolist() == [str(number) for number in frame["y"]]


def test_parquet_keeps_named_index_and_empty_row_position(tmp_path):
    frame = pd.DataFrame({"a": [1.5, None, 2.5], "b": [3, None, 4], "y": [1, None, 0]})
    frame.set_index("a").to_parquet(tmp_path / "x.parquet")
    frame[["a", "b"]].to_parquet(tmp_path / "new.parquet")
    training = granjax.read_dataset(tmp_path / "x.parquet", "y")
    assert training.x.tolist() == [[1.5, 3], [2.5, 4]]
    new = granjax.read_dataset(tmp_path / "new.parquet", like=training)
    np.testing.assert_array_equal(new.x, frame[["a", "b"]])
