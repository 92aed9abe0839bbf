import concurrent.futures
import dataclasses
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax import CAIMDiscretizer, PooledClassifier, PooledConfig
from granjax._utils.arrays import to_dense
from granjax.data.containers import convert_frame
from granjax.data.features import FeatureLayout
from granjax.data.files import read_file
from granjax.data.schema import infer_schema
from granjax.data.table import Table
from granjax.distributed import collectives
from granjax.estimators.base import TableEstimator

ROWS = np.arange(60)
MIXED = pd.DataFrame(
    {
        "note": [f"{'not good' if row % 2 else 'great'} film number {row}" for row in ROWS],
        "id": ROWS * 2,
        "sex": np.where(ROWS % 2, "f", "m"),
        "city": np.array(["Oslo", "Paris", "Rome", None])[ROWS % 4],
        "age": ["unknown" if row % 8 == 0 else str(20 + row) for row in ROWS],
        "day": [f"{1 + row % 28}/11/2024" for row in ROWS],
        "same": 7,
        "none": np.nan,
    }
)


def fit_table(table, column_kinds=None, label_count=3):
    names = table.names or [f"x{index}" for index in range(table.column_count)]
    inferred = infer_schema(dataclasses.replace(table, names=names), column_kinds)
    y = sp.csr_array((table.row_count, label_count))
    return FeatureLayout.fit_transform(inferred, y)


def fit_frame(frame, column_kinds=None, label_count=3):
    return fit_table(convert_frame(pd.DataFrame(frame)), column_kinds, label_count)


def encode_rows(layout, rows):
    table = rows if isinstance(rows, Table) else convert_frame(pd.DataFrame(rows))
    table = layout.columns.encode(table)
    layout.validate_texts(table)
    return layout.transform(table)


def describe_layout(layout):
    return layout.columns.schema.describe(layout.unused_reasons)


def to_feature_matrix(columns):
    """Returns all features, in the core's order."""
    categories = zip(columns.categories.T, columns.n_categories, strict=True)
    indicators = [column[:, None] == np.arange(size) for column, size in categories]
    return np.hstack([columns.numbers, *indicators, *map(to_dense, columns.counts)])


def test_feature_names_and_sources_match_values():
    encoder, columns = fit_frame(MIXED)
    features = pd.DataFrame(to_feature_matrix(columns), columns=encoder.get_feature_names())
    sources = dict(zip(features, MIXED.columns[encoder.sources], strict=True))
    for name, source, expected in [
        ("sex=m", "sex", MIXED.sex == "m"),
        ("city=Paris", "city", MIXED.city == "Paris"),
        ("city=?", "city", MIXED.city.isna()),
        ("note: not good", "note", ROWS % 2),
        ("note: [_gre]", "note", 1 - ROWS % 2),
    ]:
        np.testing.assert_array_equal(features[name], expected)
        assert sources[name] == source
    np.testing.assert_array_equal(features.age.isna(), MIXED.age == "unknown")
    assert "id" not in sources.values()
    assert "great" in fit_frame(MIXED[["note"]])[0].get_feature_names()


def test_describe_reports_every_unused_column():
    encoder = fit_frame(MIXED)[0]
    assert describe_layout(encoder) == (
        "Columns: 1 number, 1 date, 2 categories, 1 text; read as missing: 'unknown' in 'age'; "
        "unused: 'id' (an id), 'same' (constant), 'none' (empty)"
    )
    assert encoder.columns.schema.to_frame(encoder.unused_reasons).reason.tolist() == [
        "",
        "an id",
        "",
        "",
        "",
        "",
        "constant",
        "empty",
    ]
    assert describe_layout(fit_frame(np.ones((5, 300)))[0]).endswith("(constant) and 292 more")
    with pytest.raises(ValueError, match=r"no column can be used: 'id' \(an id\)"):
        fit_frame(MIXED[["id"]])


def test_single_row_encoding_matches_training_and_adds_no_pickled_state():
    encoder, columns = fit_frame(MIXED)
    pickled = pickle.dumps(encoder)
    restored = pickle.loads(pickled)
    for row in (0, 1, 3, 20):
        np.testing.assert_array_equal(
            to_feature_matrix(encode_rows(restored, MIXED[row : row + 1]))[0],
            to_feature_matrix(columns)[row],
        )
    assert vars(pickle.loads(pickle.dumps(restored))).keys() == vars(pickle.loads(pickled)).keys()
    assert len(pickle.dumps(restored)) < 1.02 * len(pickled)


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(500),
        np.arange(500) * 1e-60,
        np.arange(500) * 1e60,
        np.logspace(-9, 30, 500),
        np.r_[1.7e9 + np.arange(499), 1e300],
        np.r_[np.arange(100) / 1000, np.full(400, 999999999)],
        np.r_[np.zeros(400), 1.7e9 + np.arange(100)],
    ],
)
def test_float32_encoding_preserves_strict_order(values):
    numbers = fit_frame({"a": values})[1].numbers[:, 0]
    assert numbers.dtype == np.float32 and np.isfinite(numbers).all()
    np.testing.assert_array_equal(np.sign(np.diff(numbers)), np.sign(np.diff(values)))


def test_presence_only_column_encodes_as_binary():
    encoder, columns = fit_frame({"a": [1, np.nan, 1]})
    assert columns.numbers.ravel().tolist() == [1, 0, 1] and not encoder.unused_reasons
    assert encode_rows(encoder, {"a": [0, 1]}).numbers.ravel().tolist() == [0, 1]


def test_dense_and_sparse_containers_give_the_same_features():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=200), rng.poisson(0.1, (200, 120))])
    values[3, :2] = np.nan
    results = [fit_table(Table(x, ()), None, 1)[1] for x in (values, sp.csr_array(values))]
    np.testing.assert_array_equal(*map(to_feature_matrix, results))
    np.testing.assert_array_equal(results[0].counts[0].toarray(), np.nan_to_num(values[:, 1:]))


def test_wide_sparse_input_stays_sparse():
    rng = np.random.default_rng(0)
    values = sp.csr_array((np.ones(10**5), rng.integers(20_000, size=(2, 10**5))))
    tracemalloc.start()
    fit_table(Table(values, ()), None, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_repeated_categories_are_stored_and_many_singletons_dropped():
    cells = [f"c{row}" for row in range(5000)] * 2 + [f"d{row}" for row in range(2000)]
    columns = fit_frame({"a": cells})[1]
    assert columns.n_categories == (5000,)
    np.testing.assert_array_equal(columns.categories[:, 0] < 0, np.arange(12_000) >= 10_000)


def test_vocabulary_size_shrinks_with_label_count():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(3000, size=30)) for _ in range(300)]
    assert 3000 < len(fit_frame({"a": texts}, label_count=2**16)[0].sources) <= 2**12


BOOLEAN_COLUMNS = [
    [True, False],
    ["True", "False"],
    ["TRUE", "FALSE"],
    [1, 0],
    pd.Categorical([True, False]),
]


@pytest.mark.parametrize("training_cells", BOOLEAN_COLUMNS)
@pytest.mark.parametrize("test_cells", BOOLEAN_COLUMNS)
def test_boolean_representations_encode_equally(training_cells, test_cells):
    assert encode_rows(
        fit_frame({"a": training_cells})[0], {"a": test_cells}
    ).numbers.ravel().tolist() == [1, 0]
    caim = CAIMDiscretizer().fit(pd.DataFrame({"a": training_cells}), [0, 1])
    bits = [
        to_dense(caim.transform(pd.DataFrame({"a": cells})))
        for cells in (training_cells, test_cells)
    ]
    np.testing.assert_array_equal(*bits)
    assert (bits[0][0] != bits[0][1]).any()


def test_categories_ignore_case_and_accept_few_unseen_values():
    encoder, columns = fit_frame({"a": ["Paris", "PARIS", "Oslo", "Rome", "?"]})
    assert columns.categories.ravel().tolist() == [1, 1, 0, 2, 3]
    new_rows = encode_rows(encoder, {"a": [" paris", "Ulm", None, "NA"]})
    assert new_rows.categories.ravel().tolist() == [1, -1, 3, 3]


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("age", ["old"] * 60, "row 1, 'age': 'old' is not a number"),
        ("age", ["2024-01-02"] * 60, "'age': '2024-01-02' is not a number"),
        ("day", ["Paris"] * 60, "'day': .* is not a date with the day first"),
        ("day", ["11/23/2024"] * 60, "'day': .* is not a date with the day first"),
        ("city", ROWS % 3, "'city' held words"),
        ("city", [f"town{row % 20}" for row in ROWS], "'city' has 20 values"),
        ("note", ROWS / 2, "'note' held text"),
    ],
)
def test_column_type_mismatch_error_names_column(column, cells, message):
    with pytest.raises(ValueError, match=message):
        encode_rows(fit_frame(MIXED)[0], MIXED.assign(**{column: cells}))


@pytest.mark.parametrize("unambiguous_date", ["23/11/2024", "11/23/2024"])
def test_date_order_from_training_applies_to_new_rows(tmp_path, unambiguous_date):
    encoder, columns = fit_frame({"day": [unambiguous_date, "01/02/2024", "02/01/2024"]})
    (tmp_path / "x.csv").write_text("day\n01/02/2024\n02/01/2024\n")
    new_rows = read_file(tmp_path / "x.csv").table
    np.testing.assert_array_equal(encode_rows(encoder, new_rows).numbers, columns.numbers[1:])
    with pytest.raises(ValueError, match="'day': '01/02/2024' could be day first or month first"):
        fit_table(new_rows, None, 1)
    with pytest.raises(ValueError, match="could be day first or month first"):
        CAIMDiscretizer().fit(new_rows, [0, 1])


def test_column_kinds_override_inferred_types():
    frame = {
        "zip": [10, 20, 30],
        "n": ["1", "2", "few"],
        "word": ["ab", "abc", "x"],
        "z": [1, 2, 3],
    }
    encoder, _ = fit_frame(frame, {"zip": "category", 1: "number", "word": "text", "z": "id"})
    assert encoder.get_feature_names()[:5] == ["n", "zip=10", "zip=20", "zip=30", "word: [_a]"]
    with pytest.raises(ValueError, match="'note' cannot be of the kind number"):
        fit_frame(MIXED, {"note": "number"})


def test_discretizer_warns_and_treats_unknown_token_as_missing():
    with pytest.warns(UserWarning, match="'unknown' in column 'age' is read as a missing value"):
        caim = CAIMDiscretizer().fit(MIXED[["age"]], ROWS > 30)
    clean = CAIMDiscretizer().fit(MIXED[["age"]].apply(pd.to_numeric, errors="coerce"), ROWS > 30)
    assert list(caim.get_feature_names_out()) == list(clean.get_feature_names_out())


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
def test_1d_texts_are_one_column(container):
    table = TableEstimator()._read_training_table(container(MIXED.note.tolist()))
    columns = fit_table(table, None, 3)[1]
    np.testing.assert_array_equal(
        to_feature_matrix(columns), to_feature_matrix(fit_frame(MIXED[["note"]])[1])
    )


def test_distributed_encoder_matches_single_host_encoder(monkeypatch):
    barrier, messages, thread_state = (
        threading.Barrier(2, timeout=20),
        [b"", b""],
        threading.local(),
    )

    def gather_bytes(message):
        messages[thread_state.host] = message
        barrier.wait()
        received = list(messages)
        barrier.wait()
        return received

    def run_host(host):
        thread_state.host = host
        # The second host's rows have no missing `age`, and an ambiguous date order in `day`.
        table = convert_frame(MIXED[np.isin(ROWS, [1, 2, 3, 5]) == host])
        with collectives.distributed_scope(True):
            return fit_table(table)[0]

    monkeypatch.setattr(collectives.jax, "process_count", lambda: 2)
    monkeypatch.setattr(collectives, "_all_gather_bytes", gather_bytes)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        encoders = list(pool.map(run_host, range(2)))
    expected_encoder, columns = fit_frame(MIXED)
    for encoder in encoders:
        assert describe_layout(encoder) == describe_layout(expected_encoder)
        np.testing.assert_array_equal(
            to_feature_matrix(encode_rows(encoder, MIXED)), to_feature_matrix(columns)
        )


def test_text_length_error_names_column():
    table = convert_frame(pd.DataFrame({"note": ["rain " * 2**20, "rain and sun"]}))
    with pytest.raises(ValueError, match="characters in one text of 'note' is past the limit"):
        fit_table(table, {"note": "text"}, 1)


DAYS = np.where(ROWS % 10, ROWS * 7 % 60, np.nan)
DURATIONS = pd.DataFrame({"a": pd.to_timedelta(DAYS, "D"), "b": pd.to_timedelta(ROWS % 7, "D")})
DATES = DURATIONS + pd.Timestamp("2024-01-01")


@pytest.mark.parametrize(
    ("frame", "array"),
    [
        pytest.param(DATES, DATES.to_numpy().astype("M8[ns]"), id="datetime64[ns]"),
        pytest.param(DATES, DATES.to_numpy().astype("M8[D]"), id="datetime64[D]"),
        pytest.param(DATES, list(DATES.to_numpy().astype("M8[ns]")), id="datetime64 rows"),
        pytest.param(DATES, [list(row) for row in DATES.to_numpy()], id="datetime64 scalars"),
        pytest.param(DATES.assign(b=ROWS / 7), DATES.assign(b=ROWS / 7).to_numpy(), id="Timestamp"),
        pytest.param(DURATIONS, DURATIONS.to_numpy(), id="timedelta64"),
        pytest.param(
            DURATIONS, [list(row) for row in DURATIONS.to_numpy()], id="timedelta64 scalars"
        ),
        pytest.param(DURATIONS, DURATIONS.astype(object).to_numpy(), id="Timedelta"),
    ],
)
def test_temporal_array_matches_frame_in_fit_and_predict(frame, array):
    y, config = DAYS > 30, PooledConfig(n_members=0)
    expected, actual = (PooledClassifier(config=config).fit(x, y) for x in (frame, array))
    assert actual.input_names_ == ["x0", "x1"]
    assert actual.columns_["kind"].tolist() == expected.columns_["kind"].tolist()
    np.testing.assert_array_equal(actual.predict_proba(array), expected.predict_proba(frame))
    assert actual.score(array, y) > 0.9
