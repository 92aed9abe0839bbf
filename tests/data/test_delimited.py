import bz2
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import granjax
from granjax.data.writing import write_table

CANONICAL_CSV = "a,b,t1,t2\n1.5,2000,1,0\n-0.25,,0,1\n3,4,1,1\n"


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + CANONICAL_CSV.replace(",", ";").replace(".", ",").replace("2000", "2.000,0"),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace("-0.25", "0.25-"),
        CANONICAL_CSV.replace(",", " , ").replace("2000", '"2,000"'),
        "Survey of 2026\n\n" + CANONICAL_CSV.replace("\n", "\n\n"),
        "Survey,,,\n,,,\n" + CANONICAL_CSV + ",,,\n",
        CANONICAL_CSV.replace("\n", ",\n"),
        ",a,b,t1,t2\n0,1.5,2000,1,0\n1,-0.25,NA,0,1\n2,3,4,1,1\n",
        '"a","b","t1","t2"\n"x",1.5,2000,1,0\n"y",-0.25,NA,0,1\n"z",3,4,1,1\n',
        "id,a,b,t1,t2\n1,150%,$2000,Yes,FALSE\n2,(0.25),n/a,no,True\n3,3,4,YES,true\n",
        "a,b,t1,t2\n1.5,2e3,1,-1\n-0.25,?,-1,1\n3,4,1,1",
    ],
)
def test_csv_dialects_match_canonical_csv(read, text):
    data = read("x.csv", text, "t*")
    assert (data.feature_names, data.label_names) == (["a", "b"], ["t1", "t2"])
    np.testing.assert_array_equal(data.x, [[1.5, 2000], [-0.25, np.nan], [3, 4]])
    assert data.y.tolist() == [[1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("header", "names"),
    [
        ('"a","b","y"\r\n', ["a", "b"]),
        ('"a, kg","b","y"\n', ["a, kg", "b"]),
        ('"a", "b", "y"\n', ["a", "b"]),
        ("a,b,y\n", ["a", "b"]),
        ("", ["column1", "column2"]),
    ],
)
def test_concatenated_files_with_boms_give_only_data_rows(read, header, names, encoding):
    files = [(header + rows).encode(encoding) for rows in ("1,2,u\n3,4,v\n", "5,6,u\n")]
    data = read("x.csv", b"".join(files), -1, encoding=encoding)
    assert data.feature_names == names
    assert (data.x.tolist(), data.y.tolist()) == ([[1, 2], [3, 4], [5, 6]], ["u", "v", "u"])


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2)])
def test_compressed_file_is_read_unless_truncated(read, suffix, module):
    compressed = module.compress(CANONICAL_CSV.encode())
    assert read(f"x.csv.{suffix}", compressed, -2).x.shape == (3, 2)
    with pytest.raises(ValueError, match="truncated or corrupt"):
        read(f"x.csv.{suffix}", compressed[:-9])


def test_reads_classes_and_dates_without_header(read):
    data = read("x.data", "1970-01-02,1.5,cat\n1970-01-03,2.5,dog\n1970-01-04,2,cat\n", -1)
    assert data.x.tolist() == [[86400, 1.5], [172800, 2.5], [259200, 2]]
    assert data.y.tolist() == ["cat", "dog", "cat"]


def test_test_file_columns_are_matched_by_name(read):
    test = read("y.csv", "t2,extra,b,a,t1\n1,x,2,1,0\n", like=read("x.csv", CANONICAL_CSV, -2))
    assert (test.x.tolist(), test.y.tolist()) == ([[1, 2]], [[0, 1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL_CSV + "1,2,1\n", "line 5 has 3 fields"),
        (CANONICAL_CSV + "1,2,1,0,0\n", "line 5 has 5 fields"),
        (CANONICAL_CSV + '"1,2,1,0\n', "line 5"),
        (CANONICAL_CSV.replace(",", ";") + '"1;2;1;0\n', "line 5: a quote is never closed"),
        (CANONICAL_CSV + "1.2.3,2,1,0\n", "line 5, 'a': '1.2.3' is not a number"),
        (CANONICAL_CSV + "1,2,1,2\n", "line 5: label 't2' has the value '2'"),
        (CANONICAL_CSV + "1,2,1,-1\n", "label 't2' has the value '-1'"),
        ("a\tt1\tt2\n1,234\t1\t0\n", "decimal comma or a thousands separator"),
        (CANONICAL_CSV.replace("a", "é").encode("latin-1"), "not UTF-8.*--encoding"),
        (CANONICAL_CSV.encode("utf-16-le"), "not UTF-8.*--encoding"),
        ("a,b,t1,t2\n", "no rows"),
        ("", "empty"),
    ],
)
def test_errors_name_file_and_cause(read, content, message):
    with pytest.raises(ValueError, match=f"x.csv: .*{message}"):
        read("x.csv", content, "t1,t2")


def test_explicit_encoding_is_used(read):
    assert (
        read(
            "x.csv", CANONICAL_CSV.replace("a", "é").encode("cp1252"), encoding="cp1252"
        ).feature_names[0]
        == "é"
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text("ab =@,;'\"\né")),
        min_size=1,
    ),
    st.sampled_from(["x.csv", "x.tsv", "x.csv.gz"]),
)
def test_write_table_round_trips(tmp_path, rows, name):
    frame = pd.DataFrame(
        [(number, f"={text}z", 1.0) for number, text in rows], columns=["=1+1", "w", "k"]
    )
    write_table(frame, tmp_path / name)
    actual = granjax.read_dataset(tmp_path / name).x
    assert actual.to_dict("list") == frame.to_dict("list")


def test_normalizes_month_names_combining_marks_and_label_case(read):
    text = 'day,who,Tag\n2 Jan 1970,Zoe\u0308,1\n"January 3, 1970",Zo\u00eb,0\n'
    dataset = read("x.csv", text, labels="tag")
    assert dataset.x["day"].tolist() == [86400, 172800] and dataset.x["who"].nunique() == 1


def test_number_format_may_change_in_late_row(tmp_path, recwarn):
    path = tmp_path / "long.csv"
    path.write_text("price,count\n" + "5,1\n" * 600_000 + "$7,2.5\n")
    assert granjax.read_dataset(path).x[[0, -1]].tolist() == [[5, 1], [7, 2.5]]
    assert not recwarn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Title,\n,\na,b\n,\n1,2\n\n,\n3,4\n,\n", [np.nan, 1, np.nan, 3]),
        (",\n1,2\n3,4\n", [np.nan, 1, 3]),
        ('a\tb\tnote\n1\t2\t"x\n\t\t\ny"\n\t\t\n3\t4\tz\n', [1, np.nan, 3]),
    ],
)
def test_empty_rows_are_kept_for_predicting_and_skipped_for_fitting(read, text, expected):
    training = read("x.csv", CANONICAL_CSV.replace("\n3", "\n,,,\n3"), -2)
    assert len(training.y) == 3
    np.testing.assert_array_equal(read("new.csv", text, like=training).x[:, 0], expected)


def test_blank_line_is_row_in_single_column_table(read):
    new = read("new.csv", 'a\n1\n\n""\n2\n\n', like=read("x.csv", "a,y\n1,0\n", "y"))
    np.testing.assert_array_equal(new.x[:, 0], [1, np.nan, np.nan, 2])


ROWS = "Oslo,1.5,2,1\nRome,2.25,3,0\nUlm,4,2,1\nBern,8,5,0\n"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (",kg,years,\n" + ROWS, "line 2 looks like a row of units"),
        (",-,-,-\n" + ROWS, "line 2 looks like a row of units"),
        ("name,[kg],-,0/1\n" + ROWS, "line 2 looks like a row of units"),
        (ROWS + "Total,15.75,3,\n", "line 6 looks like a row of totals"),
        (ROWS + "\nAverage,3.94,3,0.5\n", "line 7 looks like a row of totals"),
        (ROWS + ",15.75,12,2\n", "line 6 looks like a row of totals"),
    ],
)
def test_units_or_totals_row_is_rejected_with_line_number(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read("x.csv", "city,weight,age,y\n" + rows, "y")


@pytest.mark.parametrize(
    "rows",
    [
        "Wien,unknown,,\n" + ROWS,
        "Wien,3,5more,1\n" + ROWS,
        ROWS + "Total,3,4,1\n",
        ROWS + "Wien,15.75,4,1\n",
    ],
)
def test_data_row_resembling_summary_row_is_kept(read, rows):
    assert len(read("x.csv", "city,weight,age,y\n" + rows, "y").y) == 5
