import datetime
import gzip

import arff
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings, strategies as st

HEADER = (
    "@relation 'r: -C -1'\n@attribute a numeric\n@attribute b numeric\n@attribute y {0,1}\n@data\n"
)


def test_reads_comments_quotes_escapes_and_crlf(read):
    text = (
        "\ufeff% note\r\n@RELATION 'x: -C 1 -other 1' % comment\r\n@attribute c1{0,1}\r\n"
        "@ATTRIBUTE\t'it\\'s'\tREAL\r\n@attribute k { a, 'b, c' }\r\n@attribute s string\r\n"
        '@attribute d date "yyyy-MM-dd HH:mm"\r\n@DATA\r\n'
        "1, 2.5, 'b, c', \"50% {off}\", '1970-01-01 00:01' % why\r\n\r\n0,?,a,O'Brien,?, {1}\r\n"
    )
    data = read("x.arff.gz", gzip.compress(text.encode()))
    assert data.label_names == ["c1"] and data.y.tolist() == [[1], [0]]
    assert data.x.iloc[0].to_dict() == {"it's": 2.5, "k": "b, c", "s": "50% {off}", "d": 60}
    assert data.x.iloc[1].isna().tolist() == [True, False, False, True]


def test_sparse_rows_stay_sparse_and_default_to_first_declared_value(read):
    data = read("x.arff", HEADER.replace("{0,1}", "{1,0}") + "{1 0.5,2 0}\n3,4,0\n{}\n{0 ?}\n")
    assert sp.issparse(data.x) and data.y.ravel().tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(data.x.toarray(), [[0, 0.5], [3, 4], [0, 0], [np.nan, 0]])


def test_omitted_nominal_is_first_declared_value(read):
    data = read("x.arff", HEADER.replace("a numeric", "a {YES, NO}") + "{0 NO,1 2}\n{2 1}\n")
    assert data.x["a"].tolist() == ["NO", "YES"] and data.x["b"].tolist() == [2, 0]


def test_mulan_xml_overrides_meka_label_count(read, tmp_path):
    xml = '<labels xmlns="urn:mulan"><label name="y"><label name="a"/></label></labels>'
    (tmp_path / "x.xml").write_text(xml)
    data = read("x-train.arff", HEADER + "1,7,0\n")
    assert (data.label_names, data.feature_names, data.y.tolist()) == (["a", "y"], ["b"], [[1, 0]])


def test_labels_are_not_inferred_and_may_all_be_missing(read):
    assert read("x.arff", HEADER.replace(": -C -1", "") + "1,2,1\n").label_names == []
    assert read("x.arff", HEADER + "1,2,?\n").y is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,2,1\n1,2", "line 7 has 2 fields"),
        (HEADER + "1,2,1,4", "line 6 has 4 fields"),
        (HEADER + "1,x,1", "line 6, 'b': 'x' is not a number"),
        (HEADER + "1,2,3", "line 6, 'y': '3' is not one of"),
        (HEADER + "1,inf,1", "line 6, 'b': infinity"),
        (HEADER + "1,2,1,{5}", "row weights"),
        (HEADER + "{0 1, 1", "line 6 is not a sparse row"),
        (HEADER + "{99999999999999999999 1}", "not an attribute index"),
        (HEADER + "{0 1, 0 2}", "index 0 twice"),
        (HEADER.replace("b numeric", "b relational"), "'b': the type 'relational'"),
        (HEADER.replace("b numeric", "a numeric") + "1,2,1", "two columns are named 'a'"),
        (HEADER[:41], "cut off"),
        (HEADER, "no rows"),
    ],
)
def test_errors_name_file_and_location(read, text, message):
    with pytest.raises(ValueError, match=f"x.arff: .*{message}"):
        read("x.arff", text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 2)), min_size=1
    ),
    st.lists(st.text("ab ,'\"%{}\\é", min_size=1), min_size=3, max_size=3, unique=True),
)
def test_reads_liac_arff_output(read, rows, categories):
    categories = [
        f"{category} " for category in categories
    ]  # liac-arff quotes a value only if it has such a space
    rows = [[number, categories[index]] for number, index in rows]
    text = arff.dumps(
        {"relation": "r", "attributes": [("n", "REAL"), ("w", categories)], "data": rows}
    )
    assert read("x.arff", text).x.to_numpy().tolist() == rows


def test_weka_filter_options_do_not_declare_labels(read):
    text = HEADER.replace("r: -C -1", "r-weka.filters.AddNoise -C 1 -P 10") + "1,2,1\n"
    assert read("x.arff", text).label_names == []


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1,2,1,\n",
        HEADER + "1 2,1\n",
        HEADER + "1,2,1,{1.00}\n",
        HEADER + "{0 1 1 2,2 1,}\n",
        HEADER.replace("{0,1}", "{0 1}") + "1,2,1\n",
        HEADER.replace("{0,1}", "{'0' '1'} {1.0}") + "1,2,1\n",
    ],
)
def test_separators_and_unit_weights_match_weka(read, text):
    data = read("x.arff", text)
    assert (sp.csr_array(data.x).toarray().tolist(), data.y.tolist()) == ([[1, 2]], [[1]])


def test_attribute_weight_is_ignored_with_warning(read):
    with pytest.warns(UserWarning, match="weight of the attribute 'y'"):
        assert read("x.arff", HEADER.replace("{0,1}", "{0,1} {2}") + "1,2,1\n").y.tolist() == [[1]]


def read_date(read, pattern, text):
    seconds = read("x.arff", f'@relation r\n@attribute d date "{pattern}"\n@data\n"{text}"\n').x
    return datetime.datetime.fromtimestamp(seconds[0, 0], datetime.UTC).replace(tzinfo=None)


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("M/d/yyyy", "3/14/2021", "2021-03-14"),
        ("d MMMM yyyy", "4 July 1999", "1999-07-04"),
        ("EEE, d MMM yyyy", "Sun, 4 JULY 1999", "1999-07-04"),
        ("yyyyMMddHHmm", "202103140905", "2021-03-14 09:05"),
        ("yyyy-MM-dd hh:mm a", "2021-03-14 12:05 AM", "2021-03-14 00:05"),
        ("yyyy-MM-dd hh:mm a", "2021-03-14 01:05 PM", "2021-03-14 13:05"),
        ("yyyy-MM-dd'T'HH:mmXXX", "2021-03-14T09:05-05:30", "2021-03-14 14:35"),
        ("yyyy-MM-dd'T'HH:mmXXX", "2021-03-14T09:05Z", "2021-03-14 09:05"),
        ("HH:mm:ss.SSS", "09:05:01.5", "1970-01-01 09:05:01.005"),
        ("h 'o''clock'", "5 o'clock", "1970-01-01 05:00"),
        ("yyyy-DDD", "2020-060", "2020-02-29"),
    ],
)
def test_date_patterns_match_java(read, pattern, text, expected):
    assert read_date(read, pattern, text) == datetime.datetime.fromisoformat(expected)


@pytest.mark.parametrize("years_ahead", [-78, 0, 18])
def test_two_digit_year_is_from_80_years_back_to_20_ahead(read, years_ahead):
    year = datetime.date.today().year + years_ahead
    assert read_date(read, "dd/MM/yy", f"01/06/{year % 100:02}").year == year


@pytest.mark.parametrize(("pattern", "text"), [("yyyy-MM-dd", "2021-02-30"), ("hh:mm", "13:00")])
def test_invalid_date_is_rejected(read, pattern, text):
    with pytest.raises(ValueError, match="line 4, 'd'.*not a date"):
        read_date(read, pattern, text)
