"""Files, containers and environments."""

import datetime
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import sklearn
from jax.experimental.sparse import BCOO, BCSR
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_validate

import granjax

LINEAR = granjax.PooledConfig(n_members=0)


@pytest.mark.parametrize("delimiter", "\t,")
def test_rows_between_two_unbalanced_quotes_are_not_merged(read, delimiter):
    rows = [f"plain text in row {row}{delimiter}{row % 2}" for row in range(60)]
    rows[5], rows[39] = f'"To be or not{delimiter}1', f'it measures 15"{delimiter}1'
    with pytest.raises(ValueError, match="line 7: a quote is left open.*line 41"):
        read("x.txt", "\n".join([f"text{delimiter}y", *rows]), "y")


def test_fasttext_lone_carriage_return_is_a_space(read):
    data = read("x.txt", "__label__a one\rtwo\n__label__b three\rfour\n")
    assert data.x["text"].tolist() == ["one two", "three four"]


def test_fasttext_lines_of_one_word_are_text(run_command, tmp_path):
    lines = [f"__label__{'ab'[row % 2]} {('stone', 'river')[row % 2]}{row}" for row in range(60)]
    (tmp_path / "x.txt").write_text("\n".join(lines))
    assert "Columns: 1 text" in run_command("fit --data=x.txt --model=m.npz --n_members=1").out


def test_sparse_file_may_start_with_rows_and_columns(read):
    data = read("x.txt", "2 5\n0,1 0:1 3:2\n1 2:1\n")
    assert (data.x.shape, data.y.tolist()) == ((2, 5), [[1, 1], [0, 1]])


def test_parquet_directory_suffix_and_int96(tmp_path):
    days = [
        datetime.datetime(9999, 12, 31),
        *(datetime.datetime(2024, 1, day) for day in range(1, 12)),
    ]
    table = pa.table({"until": pa.array(days, pa.timestamp("us")), "y": [0, 1] * 6})
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for row in range(12):
        pq.write_table(table[row : row + 1], tmp_path / "parts" / f"part-{row}.parquet")
    pq.write_table(table, tmp_path / "df.parquet.gzip", compression="gzip")
    pq.write_table(
        table, tmp_path / "old.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    expected = [day.replace(tzinfo=datetime.UTC).timestamp() for day in days]
    for name in ("parts", "df.parquet.gzip", "old.parquet"):
        assert granjax.read_dataset(tmp_path / name, "y").x.ravel().tolist() == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pa.table({f"x{index}": column for index, column in enumerate(x.T)}),
        lambda x: pl.DataFrame(x).lazy(),
        lambda x: np.ma.array(np.nan_to_num(x, nan=7), mask=np.isnan(x)),
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: x.astype(jnp.bfloat16),
        lambda x: BCOO.fromdense(x, nse=x.size),
        lambda x: BCSR.fromdense(x, nse=x.size),
    ],
)
def test_container_gives_the_same_model_as_numpy(rng, convert):
    x = rng.integers(-8, 8, (120, 3)) / 4
    y = (x > 0).astype(float)
    x[::7, 1] = y[::9, 2] = np.nan
    expected = granjax.PooledClassifier(config=LINEAR).fit(x, y).predict_proba(x)
    model = granjax.PooledClassifier(config=LINEAR).fit(convert(x), convert(y))
    np.testing.assert_allclose(model.predict_proba(convert(x)), expected, atol=1e-6)
    assert model.score(convert(x), convert(y)) == model.score(x, y)


def split_entries(x):
    """Returns a BCOO matrix that stores each entry as two halves."""
    half = BCOO.fromdense(x / 2)
    return BCOO((jnp.tile(half.data, 2), jnp.tile(half.indices, (2, 1))), shape=x.shape)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: BCOO.fromdense(x, nse=np.count_nonzero(x) * 2),
        lambda x: BCSR.fromdense(x, nse=np.count_nonzero(x) * 2),
        split_entries,
    ],
)
def test_padded_or_duplicate_entries_match_scipy(rng, convert):
    x = rng.poisson(0.4, (100, 20)).astype(np.float32)
    y, key = x[:, :2] > 0, jax.random.key(0)
    config = LINEAR.replace(held_out_share=0.0)
    model, _ = granjax.fit_pooled(key, sp.csr_array(x), y, config)
    expected = granjax.predict_pooled(model, sp.csr_array(x))
    np.testing.assert_allclose(granjax.predict_pooled(model, convert(x)), expected, atol=1e-4)
    model, _ = granjax.fit_pooled(key, convert(x), y, config)
    np.testing.assert_allclose(granjax.predict_pooled(model, sp.csr_array(x)), expected, atol=1e-3)


def test_scorer_obeys_routed_sample_weight(tagged, rng):
    (x, y), weights = tagged, rng.random(300) ** 4
    training, test = np.arange(200), np.arange(200, 300)
    with sklearn.config_context(enable_metadata_routing=True):
        model = granjax.PooledClassifier(config=LINEAR).set_fit_request(sample_weight=False)
        result = cross_validate(
            model,
            x,
            2 * y - 1,
            cv=[(training, test)],
            scoring=granjax.scorer("f1_micro").set_score_request(sample_weight=True),
            params={"sample_weight": weights},
            return_estimator=True,
        )
    predicted = result["estimator"][0].predict(x[test]) > 0
    expected = f1_score(y[test], predicted, average="micro", sample_weight=weights[test])
    assert result["test_score"][0] == pytest.approx(expected)
    assert expected != pytest.approx(f1_score(y[test], predicted, average="micro"))


@pytest.mark.parametrize("scale", [1e-320, 1e300])
def test_only_ratios_of_weights_matter(tagged, scale):
    x, y = tagged
    expected = granjax.PooledClassifier(config=LINEAR).fit(x, y).predict_proba(x)
    model = granjax.PooledClassifier(config=LINEAR).fit(x, y, np.full(len(x), scale))
    np.testing.assert_allclose(model.predict_proba(x), expected, atol=1e-5)


def test_nul_character_is_named(read):
    with pytest.raises(ValueError, match="line 3 has a NUL character"):
        read("x.csv", "text,y\nfirst row,0\nsecond\0row,1\n", "y")


def test_unavailable_jax_platform_gets_one_line():
    environment = os.environ | {
        "JAX_PLATFORMS": "cuda" if jax.default_backend() == "cpu" else "tpu"
    }
    result = subprocess.run(
        [sys.executable, "-m", "granjax", "evaluate"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(
        "granjax: error: JAX cannot use JAX_PLATFORMS="
    )


def test_frame_with_an_index_and_arrow_types_matches_numpy_types(rng):
    frame = pd.DataFrame(
        {"size": rng.normal(size=60), "town": rng.choice(["Oslo", "Rome", "Ulm"], 60)}
    )
    converted = frame.convert_dtypes(dtype_backend="pyarrow").set_axis(np.arange(60)[::-1])
    actual, expected = (granjax.ELMDiscretizer(6).fit_transform(x) for x in (converted, frame))
    np.testing.assert_array_equal(actual, expected)
