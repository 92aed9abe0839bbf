"""Blanks and question marks among labels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax._utils.arrays import to_dense
from granjax.data.tags import build_tag_lists, build_tag_matrix
from granjax.estimators.labels.targets import read_targets

NAN = np.nan
PARTIAL_LABELS = [[1, NAN], [0, 1], [NAN, 0]]
ARFF = "@relation 'x: -C -2'\n@attribute a real\n@attribute y {0,1}\n@attribute z {0,1}\n@data\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", "a,y,z\n.5,1,\n1.5,0,1\n2.5,?,0\n"),
        ("x.csv", "a,y,z\n.5,yes,\n1.5,no,1\n2.5,,-1\n"),
        ("x.arff", ARFF + ".5,1,?\n1.5,0,1\n2.5,?,0\n"),
        ("x.arff", ARFF + "{1 1,2 ?}\n{0 1.5,2 1}\n{1 ?}\n"),
    ],
)
def test_missing_labels_in_a_file_are_unknown(read, name, text):
    np.testing.assert_array_equal(to_dense(read(name, text, "y,z").y), PARTIAL_LABELS)


@pytest.mark.parametrize("mark", ["x", "X", "✓", "1", "yes"])
def test_presence_only_columns_are_binary_labels(read, mark):
    data = read("x.csv", f"a,y,z,never\n.5,{mark},,\n1.5,,{mark},\n2.5,?,{mark},\n", -3)
    np.testing.assert_array_equal(data.y, [[1, 0, 0], [0, 1, 0], [NAN, 1, 0]])


def test_blank_in_test_file_is_unknown_if_it_was_in_training(read):
    training = read("x.csv", "a,y,z\n.5,1,1\n1.5,0,\n2.5,,1\n", -2)
    test = read("test.csv", "a,y,z\n.5,1,\n1.5,,1\n", like=training)
    np.testing.assert_array_equal(test.y, [[1, 0], [NAN, 1]])


@pytest.mark.parametrize("classes", [["ant", "bee"], [3, 7], ["007", "7"]])
def test_blank_class_is_unknown_and_other_classes_are_preserved(read, classes):
    y = read("x.csv", "a,y\n.5,{}\n1.5,\n2.5,{}\n".format(*classes), "y").y
    targets = read_targets(y, 3)
    assert targets.classes.tolist() == classes
    np.testing.assert_array_equal(targets.with_unknown.toarray(), [[1, 0], [NAN, NAN], [0, 1]])


@pytest.mark.parametrize(
    "y",
    [
        ["a", None, "b"],
        ["a", NAN, "b"],
        np.array(["a", "", "b"]),
        [1, NAN, 2],
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series(["a", None, "b"], dtype="category"),
    ],
)
def test_missing_class_makes_its_row_unknown(y):
    targets = read_targets(y, 3)
    np.testing.assert_array_equal(targets.with_unknown.toarray(), [[1, 0], [NAN, NAN], [0, 1]])
    assert (targets.find_complete_rows().tolist(), targets.compute_class_indices().tolist()) == (
        [0, 2],
        [0, 1],
    )


@pytest.mark.parametrize(
    "y",
    [
        PARTIAL_LABELS,
        sp.csr_array(PARTIAL_LABELS),
        pd.DataFrame(PARTIAL_LABELS),
        pd.DataFrame(PARTIAL_LABELS).astype("boolean"),
        [[1, None], [0, 1], [None, 0]],
        [["yes", "?"], ["no", "yes"], [NAN, "no"]],
        pd.DataFrame([[1, "?"], [0, 1], ["", 0]]),
    ],
)
def test_every_container_gives_the_same_unknown_labels(y):
    targets = read_targets(y, 3)
    np.testing.assert_array_equal(targets.with_unknown.toarray(), PARTIAL_LABELS)
    assert targets.matrix.toarray().tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("mark", ["x", 1])
def test_presence_only_frame_is_binary_labels(mark):
    y = pd.DataFrame({"y": [mark, None], "z": [None, mark]})
    assert read_targets(y, 2).with_unknown.toarray().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_nan_beside_ones_stays_unknown_among_other_labels(container):
    y = [[1, 0], [NAN, 1]]
    np.testing.assert_array_equal(read_targets(container(y), 2).with_unknown.toarray(), y)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", "a,tags\n.5,old|?new\n1.5,?new|?never\n2.5,new|old|?new\n3.5,?\n"),
        (
            "x.jsonl",
            '{"a": 0.5, "tags": ["old", "?new"]}\n{"a": 1.5, "tags": ["?new"]}\n'
            '{"a": 2.5, "tags": ["new", "old"]}\n{"a": 3.5, "tags": "?"}\n',
        ),
    ],
)
def test_question_mark_before_a_tag_marks_it_unknown(read, name, text):
    data, expected = read(name, text, "tags"), [[NAN, 1], [NAN, 0], [1, 1], [NAN, NAN]]
    assert data.label_names == ["new", "old"]
    np.testing.assert_array_equal(data.y, expected)
    lists = build_tag_lists(data.y, data.label_names)
    assert lists.tolist() == [["?new", "old"], ["?new"], ["new", "old"], "?"]
    np.testing.assert_array_equal(read_targets(lists, 4).with_unknown.toarray(), expected)


def test_known_tag_that_starts_with_a_question_mark_stays_a_tag():
    labels, tags = build_tag_matrix([["?why"], []], ["?why", "why"])
    assert (labels.cells.toarray().tolist(), tags) == ([[1, 0], [0, 0]], ["?why", "why"])
