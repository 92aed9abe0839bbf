import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax.data.column_types import resolve_requested_types
from granjax.data.containers import convert_frame
from granjax.data.dataset import read_dataset
from granjax.data.files import read_file
from granjax.data.schema import infer_schema
from granjax.data.table import Table

ROW_COUNT = 60
ROWS = np.arange(ROW_COUNT)
SIZES = np.random.default_rng(0).normal(size=ROW_COUNT).round(3)
COLUMNS = {
    "size": ("number", SIZES),
    "age": ("number", ["unknown" if row % 8 == 0 else str(20 + row % 31) for row in ROWS]),
    "pay": ("number", ["refused" if row % 4 == 0 else str(row * 1.5) for row in ROWS]),
    "mark": ("number", ["?", *SIZES[1:]]),
    "year": ("number", 1960 + ROWS),
    "day": ("date", ["-", *(f"2024-03-{1 + row % 28:02}" for row in ROWS[1:])]),
    "due": ("date", ["TBD", *(f"2024-03-{1 + row % 28:02}" for row in ROWS[1:])]),
    "seen": ("date", [f"{1 + row % 28}.11.2024" for row in ROWS]),
    "member": ("flag", ROWS % 2 == 0),
    "shouted": ("flag", np.where(ROWS % 3, "TRUE", "false")),
    "ticked": ("flag", np.where(ROWS % 3, 1, np.nan)),
    "city": ("category", np.array(["New York", "Paris", "Rio de Janeiro"])[ROWS % 3]),
    "doors": ("category", np.array(["2", "3", "4", "5more"])[ROWS % 4]),
    "note": ("text", [f'it rained, "hard"\non day {row}' for row in ROWS]),
    "unspaced": ("text", [f"今天下了很大的雨{chr(0x4E00 + row)}" for row in ROWS]),
    "ticket": ("id", [f"K-{row * 7}" for row in ROWS]),
    "patientId": ("id", ROWS[::-1] * 3),
    "serial": ("id", ROWS + 1),
}
FRAME = pd.DataFrame({name: cells for name, (_, cells) in COLUMNS.items()})
EXPECTED_TYPES = [column_type for column_type, _ in COLUMNS.values()]


def infer_types(table):
    names = table.names or [f"x{index}" for index in range(table.column_count)]
    return infer_schema(dataclasses.replace(table, names=names)).schema.column_types


def test_column_types_of_a_frame_are_inferred():
    assert infer_types(convert_frame(FRAME)) == EXPECTED_TYPES


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl.gz", "x.parquet"])
def test_file_and_frame_give_the_same_schema_and_values(tmp_path, name):
    path = tmp_path / name
    if name == "x.csv":
        FRAME.to_csv(path, index=False)
    elif name == "x.parquet":
        FRAME.astype({"mark": str}).to_parquet(path)
    else:
        FRAME.to_json(path, orient="records", lines=True)
    actual, expected = infer_schema(read_file(path).table), infer_schema(convert_frame(FRAME))
    assert actual.schema == expected.schema and actual.schema.column_types == EXPECTED_TYPES
    for index in range(len(EXPECTED_TYPES)):
        np.testing.assert_array_equal(
            actual.table.get_strings(index), expected.table.get_strings(index)
        )


def test_dataset_frame_preserves_column_types_except_dates(tmp_path):
    FRAME.to_csv(tmp_path / "x.csv", index=False)
    column_types = infer_types(convert_frame(read_dataset(tmp_path / "x.csv").x))
    # `Dataset.x` holds dates as seconds.
    assert dict(zip(FRAME, column_types, strict=True)) == dict(
        zip(FRAME, EXPECTED_TYPES, strict=True)
    ) | {
        "day": "number",
        "due": "number",
        "seen": "number",
    }


def test_declared_type_overrides_inference(tmp_path):
    frame = FRAME[["note", "serial"]].astype("category")
    assert infer_types(convert_frame(frame)) == ["category"] * 2
    header = "@relation r\n@attribute a {1,2,3}\n@attribute s string\n@attribute d date\n@data\n"
    rows = [f"{1 + row % 3},'it rained on day {row}',2024-01-02\n" for row in ROWS]
    (tmp_path / "x.arff").write_text(header + "".join(rows))
    assert infer_types(read_file(tmp_path / "x.arff").table) == ["category", "text", "date"]


def test_unnamed_column_is_not_an_id():
    values = np.column_stack([ROWS, SIZES])
    assert (
        infer_types(Table(values, ())) == infer_types(Table(values, ["x0", "x1"])) == ["number"] * 2
    )


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("count_column_count", [30, 150])
def test_count_type_requires_many_sparse_columns(container, count_column_count):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.1, (400, count_column_count)).astype(float)
    counts[0] = 2
    counts[5, :3] = np.nan
    year = np.where(rng.random(400) < 0.1, rng.integers(1990, 2020, 400), 0)
    values = np.column_stack([counts, rng.poisson(1.5, 400), year, rng.normal(size=400)])
    expected_type = "count" if count_column_count > 100 else "number"
    assert (
        infer_types(Table(container(values), ()))
        == [expected_type] * (count_column_count + 1) + ["number"] * 2
    )


def test_wide_sparse_matrix_is_counts_despite_negative_values():
    values = sp.random_array((50, 2000), density=0.05, format="csr", random_state=0)
    values.data -= 0.5
    assert set(infer_types(Table(values, ()))) == {"count"}


def test_digits_have_no_count_columns_dense_or_sparse():
    table = read_dataset("digits").features
    column_types = infer_types(table)
    assert "count" not in column_types
    assert (
        infer_types(dataclasses.replace(table, values=sp.csr_array(table.values))) == column_types
    )


def test_requested_types_are_resolved_by_name_or_index():
    assert resolve_requested_types(["a", "b", "c"], {"b": "text", -1: "id"}) == {1: "text", 2: "id"}
    for invalid, message in [({"z": "id"}, "'z'"), ({3: "id"}, "3"), ({"a": "words"}, "one of")]:
        with pytest.raises(ValueError, match=message):
            resolve_requested_types(["a", "b", "c"], invalid)
