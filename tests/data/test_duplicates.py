import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax.data import duplicates
from granjax.data.containers import convert_frame
from granjax.data.schema import infer_schema
from granjax.data.table import Table


def find_table_duplicates(table):
    names = table.names or [f"x{index}" for index in range(table.column_count)]
    schema, table, _ = infer_schema(dataclasses.replace(table, names=names))
    return duplicates.find_duplicates(table, schema.column_types)


def find_frame_duplicates(**columns):
    return find_table_duplicates(convert_frame(pd.DataFrame(columns)))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_duplicate_numeric_and_count_rows_are_grouped(container):
    rng = np.random.default_rng(0)
    for rows in (rng.normal(size=(300, 3)), rng.poisson(0.05, (300, 400))):
        groups = find_table_duplicates(Table(container(np.tile(rows, (10, 1))), ()))
        np.testing.assert_array_equal(groups, np.tile(np.arange(300), 10))


def test_only_long_texts_are_duplicates_and_ids_are_ignored():
    texts = [f"it rained all of day {row}" for row in range(40)] + ["thanks"]
    groups = find_frame_duplicates(
        id=np.arange(82) * 3, key=[f"K{row}" for row in range(82)], text=texts * 2
    )
    assert groups.tolist() == [*range(41), *range(40), 81]


def test_rows_equal_by_chance_are_not_grouped():
    rng, row_indices = np.random.default_rng(0), np.arange(15_000)
    binary_values = rng.integers(2, size=(len(row_indices), 6))
    stores = [f"s{row % 1000}" for row in row_indices]
    for groups in (
        find_table_duplicates(Table(binary_values, ())),
        find_table_duplicates(Table(np.tile(binary_values[:, :2], 30), ())),
        find_frame_duplicates(a=stores),
        find_frame_duplicates(a=stores, b=stores, c=stores),
    ):
        np.testing.assert_array_equal(groups, row_indices)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_duplicates_may_differ_in_the_sign_of_zero_and_nan(container):
    values = np.random.default_rng(0).normal(size=(100, 8))
    values[1:4] = values[0]
    values[:4, :2] = [[0, np.nan], [np.nan, 0], [-0.0, -np.nan], [0, 0]]
    assert find_table_duplicates(Table(container(values), ()))[:4].tolist() == [0, 1, 0, 3]


def test_duplicates_may_differ_in_case():
    texts = ["It rained all day in Oslo", "it rained all day in ROME", "It rained all day in Rome"]
    assert find_frame_duplicates(text=texts).tolist() == [0, 1, 1]


def test_hash_depends_on_strings_and_not_on_category_indices():
    first_hashes, second_hashes = (
        duplicates.hash_rows(convert_frame(pd.DataFrame({"city": cities})), ["category"])
        for cities in (["Oslo", "Rome"], ["ROME", "Ulm"])
    )
    assert first_hashes[1] == second_hashes[0] and first_hashes[0] != second_hashes[1]


def test_groups_that_share_a_duplicate_are_joined():
    groups = np.array(["a", "b", "b", "c", None, None])
    joined = duplicates.join_groups(np.array([0, 0, 2, 3, 4, 5]), np.zeros((6, 0)), groups)
    assert pd.factorize(joined)[0].tolist() == [0, 0, 0, 1, 2, 3]
