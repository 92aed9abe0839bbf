import csv

import numpy as np
import pandas as pd
import pytest

from granjax.data.containers import convert_frame
from granjax.data.files import read_file
from granjax.data.format_inference import infer_formats


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(name, text, requested_types=None, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return infer_formats(read_file(tmp_path / name, **options).table, requested_types or {})

    return write_and_read


@pytest.mark.parametrize(
    ("cells", "order", "second_date"),
    [
        ("11/23/2024 1/2/2024", "month first", "2024-01-02"),
        ("23.11.2024 01.02.2024", "day first", "2024-02-01"),
        ("23/11/24 1/2/99", "day first", "1999-02-01"),
        ("11/23/2024_9:00_AM 1/2/2024_1:05_PM", "month first", "2024-01-02 13:05"),
        ("2024-11-23 2024-02-01", "", "2024-02-01"),
    ],
)
def test_date_order_is_inferred_from_the_column(read_table, cells, order, second_date):
    rows = [f"{cell.replace('_', ' ')},1\n" for cell in [*cells.split(), "-"]]
    table = read_table("x.csv", "day,a\n" + "".join(rows))
    assert (table.formats[0].value_type, table.formats[0].date_order) == ("date", order)
    expected = [
        pd.Timestamp("2024-11-23").timestamp(),
        pd.Timestamp(second_date).timestamp(),
        np.nan,
    ]
    np.testing.assert_array_equal(table.get_numbers(0)[1:], expected[1:])
    assert 0 <= table.get_numbers(0)[0] - expected[0] < 86_400


def test_mixed_date_orders_raise_with_line_number(read_table):
    with pytest.raises(ValueError, match="line 4, 'day': '11/25/2024' is not a date"):
        read_table("x.csv", "day,a\n23/11/2024,1\n24/11/2024,1\n11/25/2024,1\n")


def test_typo_among_numbers_raises_unless_category_is_requested(read_table):
    codes = [*(f"0{row}.5" for row in range(20)), "V57"]
    text = "code,a\n" + "".join(f"{code},1\n" for code in codes)
    with pytest.raises(ValueError, match="line 22, 'code': 'V57' is not a number"):
        read_table("x.csv", text)
    with pytest.raises(ValueError, match="row 21, 'code': 'V57' is not a number"):
        infer_formats(convert_frame(pd.DataFrame({"code": codes})), {})
    assert read_table("x.csv", text, {0: "category"}).get_strings(0).tolist() == codes


def test_long_quoted_multiline_text_is_one_cell(read_table):
    text, field_size_limit = "one, two\n" * 30_000 + "end", csv.field_size_limit()
    table = read_table("x.csv", f'note,a\n"{text}",1\nshort,2\n')
    assert table.get_strings(0).tolist() == [text, "short"]
    assert csv.field_size_limit() == field_size_limit


def test_unbalanced_quote_raises_instead_of_merging_rows(read_table):
    with pytest.raises(ValueError, match=r"line 2: a quote is left open.*line 4"):
        read_table(
            "x.tsv", 'note\ta\n"He said so\t1\nno quote\t0\nand 5" nails\t1\n' + "more\t0\n" * 3
        )


def test_single_expected_column_is_not_split_at_punctuation(read_table):
    table = read_table(
        "x.csv", 'note\nwet; cold\nsun, wind; dry\n"a, b; c"\n', expected_names={"note", "tags"}
    )
    assert table.get_strings(0).tolist() == ["wet; cold", "sun, wind; dry", "a, b; c"]


@pytest.mark.parametrize("name", ["x.jsonl", "x.ndjson", "x.txt"])
def test_json_lines_may_lack_fields_and_nest_objects(read_table, name):
    lines = [
        '{"id": 9007199254740993, "a": 1.5, "user": {"age": 3}, "on": true}',
        "",
        '{"a": null, "on": false, "note": "cut \\ud83d"}',
    ]
    table = read_table(name, "\n".join(lines), {0: "id"})
    assert table.names == ["id", "a", "user.age", "on", "note"]
    np.testing.assert_array_equal(table.values[:, 1:4], [[1.5, 3, 1], [np.nan, np.nan, 0]])
    assert table.to_string_frame([0, 4]).to_numpy().tolist() == [
        ["9007199254740993", ""],
        ["", "cut ?"],
    ]
    assert table.format_location(1) == "line 3"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.jsonl", '{"a": 1}\n{"a": ', "line 2 is not valid JSON"),
        ("x.json", '[{"a": 1}]', "line 1 is no object; JSON Lines"),
        ("x.jsonl", "{}", "no rows"),
        ("x.mat", "MATLAB 5.0 MAT-file\0", "MATLAB files are not read"),
    ],
)
def test_unsupported_file_raises_with_the_cause(read_table, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(name, text)


@pytest.mark.parametrize("source", ["frame", "x.jsonl", "x.parquet"])
def test_list_cell_is_converted_to_json(tmp_path, source):
    frame = pd.DataFrame({"tags": [["a", "é"], [], None], "ids": [[1, 2], [3], [4]]})
    if source == "x.parquet":
        frame.to_parquet(tmp_path / source)
    else:
        frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    table = convert_frame(frame) if source == "frame" else read_file(tmp_path / source).table
    assert table.get_strings(0).tolist() == ['["a", "é"]', "[]", ""]
    assert table.get_strings(1).tolist() == ["[1, 2]", "[3]", "[4]"]


def test_fasttext_format_is_detected_from_content(read_table):
    table = read_table(
        "x.train", "__label__wet it rains, hard\n__label__dry __label__hot sun, all day\n"
    )
    assert table.get_strings(0).tolist() == ["it rains, hard", "sun, all day"]
