"""Reading files."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from experiments.synthetic import generate_factor_table, generate_texts, generate_word_matrix
from experiments.timed.registry import Workload, make_tenfold_sizes, register_case, write_table
from granjax import read_dataset

dense_arff = register_case("read_arff_dense", **make_tenfold_sizes(5000))
sparse_arff = register_case("read_arff_sparse", **make_tenfold_sizes(10_000))
csv = register_case("read_csv", **make_tenfold_sizes(20_000))
mixed_csv = register_case("read_csv_mixed", **make_tenfold_sizes(50_000))


def _write_arff(n: int, sparse: bool) -> Path:
    x, y = (
        generate_word_matrix(n, 2000, 50) if sparse else generate_factor_table(n, 200, 20, rank=10)
    )
    d, q = x.shape[1], y.shape[1]
    lines = [f"@relation 'table: -C -{q}'", *(f"@attribute x{i} numeric" for i in range(d))]
    lines += [*(f"@attribute y{i} {{0,1}}" for i in range(q)), "@data"]
    if sparse:
        for features, labels in zip(sp.lil_array(x).rows, sp.lil_array(y).rows, strict=True):
            lines.append("{" + ",".join(f"{i} 1" for i in [*features, *np.add(labels, d)]) + "}")
    else:
        lines += (
            pd.DataFrame(x.round(5))
            .join(pd.DataFrame(y), rsuffix="y")
            .to_csv(index=False)
            .split()[1:]
        )
    path = Path("table.arff")
    path.write_text("\n".join(lines))
    return path


def _prepare_arff_function(sparse: bool, n: int) -> Workload:
    return functools.partial(read_dataset, _write_arff(n, sparse))


def _prepare_liac_arff(sparse: bool, n: int) -> Workload:
    import arff

    path = _write_arff(n, sparse)
    return lambda: arff.loads(path.read_text(), True, arff.COO if sparse else arff.DENSE)


for _register, _sparse in ((dense_arff, False), (sparse_arff, True)):
    _register("function")(functools.partial(_prepare_arff_function, _sparse))
    _register("liac_arff")(functools.partial(_prepare_liac_arff, _sparse))


def _write_numeric_csv(n: int) -> None:
    write_table(*generate_factor_table(n, 100, 20, rank=10))


def _write_mixed_csv(n: int) -> None:
    """Writes numbers with missing values, categories, dates, and text that needs quotes."""
    rng, (x, y) = np.random.default_rng(0), generate_factor_table(n, 10, 5, rank=5)
    frame = pd.DataFrame(np.where(rng.random(x.shape) < 0.05, np.nan, x.round(4))).add_prefix("x")
    for size in (2, 5, 20, 500):
        frame[f"one_of_{size}"] = rng.choice([f"kind {k}" for k in range(size)], n)
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(0, 1000, n)
    frame["note"] = generate_texts(n, 5)[0]["text"].str.replace(" ", ", ", n=1)
    frame.join(pd.DataFrame(y).add_prefix("y")).to_csv("table.csv", index=False)


def _prepare_csv_reader(
    write: Callable[[int], None], read: Callable[[str], Any], n: int
) -> Workload:
    write(n)
    return functools.partial(read, "table.csv")


for _register, _write in ((csv, _write_numeric_csv), (mixed_csv, _write_mixed_csv)):
    _read_with_granjax = functools.partial(read_dataset, labels="y*")
    _register("function")(functools.partial(_prepare_csv_reader, _write, _read_with_granjax))
    _register("pandas")(functools.partial(_prepare_csv_reader, _write, pd.read_csv))
