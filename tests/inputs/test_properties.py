"""Any table gives the same model from any format, and a row the same prediction in any batch."""

import arff
import numpy as np
import pandas as pd
import polars as pl
from hypothesis import HealthCheck, given, settings, strategies as st

import granjax

ROW_COUNT = 48
WORDS = np.array(["rain", "wind", "sun", "fog", "snow", "hail", "été", "NA"])
COLUMN_GENERATORS = {
    "measurement": lambda rng: rng.normal(2, 3, ROW_COUNT).round(3),
    "large": lambda rng: rng.uniform(1, 10**6, ROW_COUNT).round(2),
    "integer": lambda rng: rng.integers(-2, 5, ROW_COUNT),
    "boolean": lambda rng: rng.random(ROW_COUNT) < 0.5,
    "category": lambda rng: rng.choice(["Oslo", "São Paulo", "a;b", 'say "hi"', "=1+1"], ROW_COUNT),
    "yes_no": lambda rng: rng.choice(["yes", "no"], ROW_COUNT),
    "date": lambda rng: pd.to_datetime(1.6e9 + rng.integers(10**8, size=ROW_COUNT), unit="s"),
    "day_first": lambda rng: [
        f"{rng.integers(1, 29)}/{rng.integers(1, 13)}/2024" for _ in range(ROW_COUNT)
    ],
    "mass": lambda rng: [f"{value:.1f} kg" for value in rng.uniform(1, 99, ROW_COUNT)],
    "genres": lambda rng: [
        "|".join(rng.choice(WORDS[:5], rng.integers(1, 4), replace=False)) for _ in range(ROW_COUNT)
    ],
    "note": lambda rng: [" ".join(rng.choice(WORDS, 6)) + ",\nthen calm" for _ in range(ROW_COUNT)],
}


@st.composite
def tables(draw):
    """A frame with some missing values, and a class for each row."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    names = draw(
        st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=5, unique=True)
    )
    frame = pd.DataFrame({name: COLUMN_GENERATORS[name](rng) for name in names})
    frame = frame.mask(rng.random(frame.shape) < draw(st.sampled_from([0, 0.1])))
    return frame, rng.choice(["ant", "bee", "NA"], ROW_COUNT)


def write_arff(frame, path):
    attributes = [
        (name, "NUMERIC" if column.dtype.kind in "if" else "STRING")
        for name, column in frame.items()
    ]
    rows = [
        [
            None if pd.isna(cell) else cell if arff_type == "NUMERIC" else str(cell)
            for cell, (_, arff_type) in zip(row, attributes, strict=True)
        ]
        for row in frame.itertuples(index=False)
    ]
    path.write_text(arff.dumps({"relation": "r", "attributes": attributes, "data": rows}))


WRITERS = {
    "x.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv.gz": lambda frame, path: frame.to_csv(path, lineterminator="\r\n"),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "x.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", na_rep="NA"),
    "x.jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "x.parquet": lambda frame, path: frame.to_parquet(path),
    "x.arff": write_arff,
}


def fit_classifier(x, y):
    return granjax.PooledClassifier(config=granjax.PooledConfig(n_members=0)).fit(x, y)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tables())
def test_every_format_gives_the_same_model(tmp_path, table):
    frame, y = table
    expected = fit_classifier(frame, y)
    probabilities = expected.predict_proba(frame)
    for name, write in WRITERS.items():
        write(frame.assign(label=y), tmp_path / name)
        data = granjax.read_dataset(tmp_path / name, "label")
        actual = fit_classifier(data.features, data.y)
        pd.testing.assert_frame_equal(actual.columns_, expected.columns_)
        for model, rows in (actual, data.features), (actual, frame), (expected, data.features):
            np.testing.assert_allclose(
                model.predict_proba(rows), probabilities, atol=1e-5, err_msg=name
            )
        np.testing.assert_allclose(
            fit_classifier(data.x, data.y).predict_proba(data.x), probabilities, atol=1e-5
        )
    np.testing.assert_allclose(
        expected.predict_proba(pl.from_pandas(frame)), probabilities, atol=1e-5
    )


@settings(max_examples=12)
@given(tables(), st.lists(st.integers(0, ROW_COUNT - 1), min_size=2, max_size=8))
def test_row_gives_the_same_output_alone_and_in_any_batch(table, rows):
    frame, y = table
    strings = frame.astype(object).map(str, "ignore")
    for apply in (
        fit_classifier(frame, y).predict_proba,
        granjax.CAIMDiscretizer().fit(frame, y).transform,
    ):
        expected = apply(frame)
        for x in (frame, strings):
            np.testing.assert_allclose(apply(x.iloc[rows]), expected[rows], atol=1e-5)
            np.testing.assert_allclose(apply(x.iloc[rows[:1]]), expected[rows[:1]], atol=1e-5)
