"""A column's format is inferred once, from its own cells, and decides for all later rows."""

import dataclasses

import pandas as pd
import pytest

import granjax
from granjax.data.containers import convert_frame
from granjax.data.schema import infer_schema


def infer_column(cells, name="a"):
    return infer_schema(convert_frame(pd.DataFrame({name: cells})))


def parse_column(schema, cells):
    return schema.parse(convert_frame(pd.DataFrame({"a": cells}))).get_numbers(0).tolist()


def test_label_cells_do_not_decide_a_decimal_mark(read):
    data = read(
        "x.csv", 'weight,tags\n2.125,"0,47,15"\n5.505,"47,1"\n4.956,"15,1"\n1.25,1\n', "tags"
    )
    assert data.x.ravel().tolist() == [2.125, 5.505, 4.956, 1.25]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,y\n2.125,0\n12.500,1\n", [2.125, 12.5]),
        ('a,y\n"2,125",0\n"0,250",1\n', [2.125, 0.25]),
        ('a,y\n"2,125",0\n"1,234.5",1\n', [2125, 1234.5]),
        ("a\ty\n12.500\t0\n1.234,5\t1\n", [12500, 1234.5]),
        ("a;y\n2,125;0\n3,500;1\n", [2.125, 3.5]),
        ("a;b;y\n12.500;1,5;0\n950;2,25;1\n", [12500, 950]),
        ("a;b;y\n12.500;1.5;0\n950;2.25;1\n", [12.5, 950]),
    ],
)
def test_decimal_mark_is_inferred_for_each_column(read, content, expected):
    assert read("x.csv", content, "y").x[:, 0].tolist() == expected


@pytest.mark.parametrize("content", ["a\ty\n2,125\t0\n3,500\t1\n", "a;y\n12.500;0\n950;1\n"])
def test_ambiguous_decimal_mark_is_refused(read, content):
    with pytest.raises(ValueError, match="line 2, 'a': .* or a thousands separator"):
        read("x.csv", content, "y")


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (["1,5", "0,25"], "2,125", 2.125),
        (["1,234.5", "17.25"], "2,125", 2125),
        (["1.234,5", "17,25"], "12.500", 12500),
        (["1.234,5", "17,25"], "12.5", 12.5),
    ],
)
def test_saved_decimal_mark_decides_alone_and_in_any_batch(training, cell, expected):
    schema = infer_column(training).schema
    for others in ([], ["0,5"], ["1,000,000.5"]):
        assert parse_column(schema, [cell, *others])[0] == expected


def test_test_file_is_parsed_by_the_training_format(read):
    training = read("x.csv", "a;y\n1.234,5;0\n17,25;1\n", "y")
    assert read("test.csv", "a;y\n12.500;1\n", like=training).x.tolist() == [[12500]]


@pytest.mark.parametrize(
    ("template", "sign"),
    [("{} kg", 1), ("{}kg", 1), ("USD {}", 1), (" $({})", -1), ("{} €", 1), ("-£{}", -1)],
)
def test_one_unit_in_all_cells_is_part_of_the_format(rng, template, sign):
    values = rng.uniform(1, 5000, 50).round(1)
    schema, table, _ = infer_column(list(map(template.format, values)))
    assert (
        schema.column_types == ["number"]
        and table.get_numbers(0).tolist() == (sign * values).tolist()
    )
    with pytest.raises(ValueError, match="row 1, 'a': '3 lb' is not a number with the unit"):
        parse_column(schema, ["3 lb"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0 days 01:56:41", "2 days 00:00:01.5", "-1 days +23:00:00"], [7001, 172801.5, -3600]),
        (["0 days", "1 days", "2 days 02:00:00"], [0, 86400, 180000]),
        (["0 days", "1 day", "2 days"], [0, 86400, 172800]),
        (["15:02:21", "9:30", "12:15 AM"], [54141, 34200, 900]),
    ],
)
def test_durations_and_times_are_seconds(cells, expected):
    assert infer_column(cells).table.get_numbers(0).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2-Jan-24", "30-Nov-23"], "2024-01-02"),
        (["2024/1/2", "2024/11/30"], "2024-01-02"),
        (["20.01.21", "03.02.21"], "2021-01-20"),
        (["2024-01-01 10:00:00 UTC", "2024-01-02 11:00:00 UTC"], "2024-01-01 10:00"),
        (["2024-02-01 10:00 PM", "2024-02-01 10:00 AM"], "2024-02-01 22:00"),
        (["2024-02-01T10:00:00+02:00", "2024-02-01T10:00:00Z"], "2024-02-01 08:00"),
        (["Thu, 01 Feb 2024 10:00:00 -0130", "Fri, 02 Feb 2024 10:00:00 GMT"], "2024-02-01 11:30"),
        (["2024-01-01 10:00:00 EST", "2024-07-01 10:00 AM EDT"], "2024-01-01 15:00"),
        (["02/Jan/2024", "03/Jan/2024:10:00:00 +0000"], "2024-01-02"),
        (["2024-Jan-02", "2024-Feb-01"], "2024-01-02"),
        (["4th March 2024", "1st of May 2024", "May 2, 2024 at 9:30 PM"], "2024-03-04"),
        (["11/23/65", "2/3/88", "7/4/01"], "1965-11-23"),
        (["11/23/35", "2/3/60", "7/4/88"], "1935-11-23"),
        (["11/23/30", "2/3/24", "7/4/26"], "2030-11-23"),
    ],
)
def test_dates_are_parsed(cells, expected):
    schema, table, _ = infer_column(cells)
    assert schema.column_types == ["date"]
    assert (
        table.get_numbers(0)[0]
        == parse_column(schema, cells[:1])[0]
        == pd.Timestamp(expected).timestamp()
    )


@pytest.mark.parametrize(
    "cell", [20210601, "20210601", 44348, 44348.5, 1622505600 * 10**9, 1622505600_000]
)
def test_date_in_another_numeric_encoding_is_refused(cell):
    schema = infer_column(["2021-05-01", "2021-07-01"]).schema
    assert parse_column(schema, [1622505600]) == parse_column(schema, ["1 June 2021"])
    with pytest.raises(ValueError, match="row 1, 'a': .* is not a date"):
        parse_column(schema, [cell])


@pytest.mark.parametrize("training", [["yes", "no"], ["Y", "N"], [True, False], [1, 0]])
@pytest.mark.parametrize("cells", [["yes", "no"], ["Y", "N"], ["TRUE", "FALSE"], [1, 0]])
def test_yes_and_no_match_in_any_spelling(training, cells):
    model = granjax.CAIMDiscretizer().fit(pd.DataFrame({"a": training}), [0, 1])
    actual, expected = (
        model.transform(pd.DataFrame({"a": column})) for column in (cells, training)
    )
    assert actual.tolist() == expected.tolist() and expected[0].tolist() != expected[1].tolist()


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("link", "https://example.org/{word}/{row}", "text"),
        ("file", "images/{word}_{row}.png", "text"),
        ("page_id", "https://example.org/{word}/{row}", "id"),
        ("link", "https://example.org/item/{row}", "id"),
        ("contact", "{word}{row}@example.org", "id"),
    ],
)
def test_unique_strings_with_shared_words_are_text(name, template, expected):
    words = ["sports", "politics", "science"]
    schema = infer_column(
        [template.format(word=words[row % 3], row=row) for row in range(90)], name
    ).schema
    assert schema.column_types == [expected]
    assert (f"used as text: {name!r}" in schema.describe({})) == (expected == "text")


@pytest.mark.parametrize(
    ("start", "count", "frequency", "pattern"),
    [
        ("2001-01-31", 300, "ME", "%d/%m/%y"),
        ("2000-01-31", 104, "QE", "%d/%m/%y"),
        ("2001-12-31", 24, "YE", "%d/%m/%y"),
        ("2001-01-01", 300, "MS", "15/%m/%y"),
        ("2024-01-01", 12, "WOM-3FRI", "%d/%m/%y"),
        ("2021-01-01", 72, "SMS", "%d/%m/%y"),
        ("2024-01-13", 9, "D", "%d/%m/%y"),
        ("2024-01-01", 366, "D", "%d-%m-%y"),
        ("2021-01-01", 36, "MS", "%y-%m-%d"),
        ("2021-01-01", 365, "D", "%y-%m-%d"),
        ("2014-01-06", 600, "D", "%y-%m-%d"),
        ("2014-01-06", 4100, "D", "%y/%m/%d"),
        ("1998-01-01", 60, "MS", "%y-%m-%d"),
    ],
)
def test_order_of_dates_with_two_digit_years_is_inferred(start, count, frequency, pattern):
    dates = pd.date_range(start, periods=count, freq=frequency).strftime(pattern)
    expected = pd.to_datetime(dates, format=pattern.replace("15", "%d")) - pd.Timestamp(0)
    assert infer_column(dates).table.get_numbers(0).tolist() == expected.total_seconds().tolist()


def test_undecidable_year_position_is_refused():
    cells = [f"{y}/0{month}/{day:02}" for y in (21, 22) for month in (1, 2) for day in (1, 8, 15)]
    with pytest.raises(ValueError, match="row 1, 'a': '21/01/01' could be .* year first"):
        infer_column(cells)


def test_impossible_date_does_not_change_the_order():
    with pytest.raises(ValueError, match="row 3, 'a': '31/02/24' is not a date with the day first"):
        infer_column(["01/01/24", "15/02/24", "31/02/24"])


def test_unknown_time_zone_is_refused():
    with pytest.raises(ValueError, match="row 1, 'a': .* is not a date.*--kinds=a:category"):
        infer_column([f"2024-01-{day} 10:00:00 IST" for day in range(10, 30)])


@pytest.mark.parametrize("cell", ["T", "F", "Y", "N"])
def test_boolean_initial_is_refused_among_measurements(read, cell):
    cells, message = [f"{row}.5" for row in range(40)], f"'{cell}' is not a number"
    with pytest.raises(ValueError, match=message):
        infer_column([*cells, cell])
    with pytest.raises(ValueError, match=message):
        parse_column(infer_column(cells).schema, [cell])
    with pytest.raises(ValueError, match=message):
        read("test.csv", f"a,y\n{cell},1\n", like=read("x.csv", "a,y\n2,0\n7,1\n", "y"))
    test = read("test.csv", f"a,y\n{cell},1\n", like=read("x.csv", "a,y\n0,0\n1,1\n", "y"))
    assert test.x.tolist() == [[cell in "TY"]]


def test_requested_flag_column_accepts_any_boolean_spelling(read):
    assert read("x.csv", "a,y\nY,0\nno,1\n", "y", kinds={"a": "flag"}).x.tolist() == [[1], [0]]


def test_point_is_ambiguous_in_semicolon_file_after_training_on_integers(read):
    training = read("x.csv", "a;y\n12;0\n700;1\n", "y")
    assert read("test.csv", "a;y\n1,250;1\n2.5;0\n", like=training).x.tolist() == [[1.25], [2.5]]
    with pytest.raises(ValueError, match="line 2, 'a': '1.250' could have a decimal mark"):
        read("test.csv", "a;y\n1.250;1\n", like=training)
    with pytest.raises(ValueError, match="'1.250' could have a decimal mark"):
        table = dataclasses.replace(convert_frame(pd.DataFrame({"a": ["1.250"]})), delimiter=";")
        infer_schema(training.features).schema.parse(table)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1 year", "2 years", "3 years"], [1, 2, 3]),
        (["12,34,567", "5,000", "700"], [1234567, 5000, 700]),
    ],
)
def test_plural_units_and_indian_digit_groups_are_numbers(cells, expected):
    schema, table, _ = infer_column(cells)
    assert table.get_numbers(0).tolist() == parse_column(schema, cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        [*(f"{2**power}GB" for power in range(12)), "1TB"],
        [*(f"{row}A" for row in range(1, 14)), "1B"],
        [*(f"${row}.50" for row in range(30)), "€3.50"],
        ["1ms", "2ms", "3ms", "4m"],
    ],
)
def test_mixed_units_are_categories(cells):
    assert infer_column(cells * 3).schema.column_types == ["category"]


@pytest.mark.parametrize("cell", ["12", "500 g"])
def test_rare_other_unit_among_many_measurements_is_refused(cell):
    with pytest.raises(ValueError, match="row 301, 'a': .* unit 'kg'.*--kinds=a:category"):
        infer_column([*(f"{row}.4 kg" for row in range(300)), cell])


def encode_column(training, cells):
    model = granjax.CAIMDiscretizer().fit(pd.DataFrame({"a": training}), range(len(training)))
    return model.transform(pd.DataFrame({"a": cells})).tolist()


def test_yes_and_no_match_beside_other_categories():
    training = ["yes", "no", "unknown"]
    assert encode_column(training, ["Y", "N"]) == encode_column(training, training[:2])
    assert not any(encode_column(["T", "N", "S"], ["Y"])[0])


@pytest.mark.parametrize("time_zone", [None, "Europe/Oslo"])
def test_categorical_of_dates_matches_datetimes(time_zone):
    dates = pd.date_range("2024-01-01", periods=3, freq="36h", tz=time_zone)
    training = pd.Categorical(dates)
    assert encode_column(training, dates) == encode_column(training, training)


@pytest.mark.parametrize(
    ("cells", "message"), [([0, 1, 2], "has '0'"), ([f"v{row}" for row in range(25)], "25 values")]
)
def test_ordered_categorical_refuses_values_of_another_column(cells, message):
    levels = ["low", "mid", "high"]
    with pytest.raises(ValueError, match=f"column 'a' .*{message}"):
        encode_column(pd.Categorical(levels, levels, ordered=True), cells)


def test_bytes_are_not_parsed_as_numbers():
    assert infer_column([b"a", b"b", None, b"c"]).schema.column_types == ["category"]
