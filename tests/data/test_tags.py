"""Lists of tags, in files and in Python."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st

import granjax
from granjax.data import list_syntax
from granjax.data.formats.fasttext import looks_like_fasttext
from granjax.estimators.labels.targets import read_targets

LISTS = [["wet", "cold"], ["cold"], [], ["windy", "wet"]]
NAMES, MATRIX = ["cold", "wet", "windy"], [[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 1, 1]]
SYNTAXES = ["|", ",", ", ", "; ", *list_syntax.STRUCTURED_SYNTAXES]


def format_csv(cells):
    return pd.DataFrame({"a": np.arange(len(cells)) + 0.5, "tags": cells}).to_csv(index=False)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_each_syntax_gives_sorted_tags_and_is_recorded(read, syntax):
    data = read("x.csv", format_csv([list_syntax.join_tags(row, syntax) for row in LISTS]), "tags")
    assert (data.label_names, data.y.tolist(), data.tag_column[:2]) == (
        NAMES,
        MATRIX,
        ("tags", syntax),
    )


@pytest.mark.parametrize("syntax", [list_syntax.JSON, list_syntax.PYTHON])
@given(st.lists(st.text(min_size=1).filter(lambda tag: tag == tag.strip())))
def test_quoted_syntaxes_round_trip_any_tag(syntax, tags):
    cell = list_syntax.join_tags(tags, syntax)
    assert list_syntax.split_tags(cell, list_syntax.find_structured_syntax([cell])) == tags


@pytest.mark.parametrize("cell", ["['a' 'b']", "{'a', 'b'}", "('a', 'b')", "a|b|a|"])
def test_alternative_list_syntaxes_are_parsed(read, cell):
    data = read("x.csv", format_csv([cell, ""]), "tags", kinds={"tags": "tags"})
    assert (data.label_names, data.y.tolist()) == (["a", "b"], [[1, 1], [0, 0]])


def test_integer_tags_are_not_parsed_as_digit_groups(read):
    data = read("x.csv", format_csv(["12,345,678", "12,345", "345", "9"]), "tags")
    assert data.label_names == ["9", "12", "345", "678"] and data.y.sum() == 7


@pytest.mark.parametrize("cells", [["Paris, France", "Lyon, France"], ["1,5", "5,1"]])
def test_ambiguous_label_column_raises_unless_type_is_requested(read, cells):
    with pytest.raises(ValueError, match="line 2.*--kinds=tags:tags or tags:category"):
        read("x.csv", format_csv(cells), "tags")
    assert read("x.csv", format_csv(cells), "tags", kinds={"tags": "category"}).y.tolist() == cells
    assert read("x.csv", format_csv(cells), "tags", kinds={"tags": "tags"}).y.sum() == 4


def test_spaces_separate_tags_only_on_request(read):
    text = format_csv(list(map(" ".join, LISTS)))
    assert read("x.csv", text, "tags").y.ndim == 1
    assert read("x.csv", text, "tags", kinds={"tags": "tags"}).y.tolist() == MATRIX


def test_question_mark_makes_all_tags_of_a_row_unknown(read):
    y = read("x.csv", format_csv(["a|b", "?", "b"]), "tags").y
    np.testing.assert_array_equal(y, [[1, 1], [np.nan, np.nan], [0, 1]])


def test_test_file_uses_training_syntax_and_appends_unseen_tags(read):
    training = read("x.csv", format_csv(["b, c|d", "d"]), "tags")
    test = read("test.csv", format_csv(["b, c", "a"]), like=training)
    assert (test.label_names, test.y.tolist()) == (["b, c", "d", "a"], [[1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet"])
def test_lists_in_json_lines_and_parquet_are_tags(tmp_path, name):
    frame, path = pd.DataFrame({"a": [0.5, 1.5, 2.5, 3.5], "tags": LISTS}), tmp_path / name
    if name == "x.parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    data = granjax.read_dataset(path, "tags")
    assert (data.label_names, data.y.tolist()) == (NAMES, MATRIX)


def test_fasttext_labels_may_occur_anywhere_in_a_line(read):
    text = "__label__wet __label__cold a, b\nc __label__cold\n\nd\n__label__windy e __label__wet\n"
    data = read("x.txt", text)
    assert (data.label_names, data.y.tolist()) == (NAMES, MATRIX)
    assert data.x["text"].tolist() == ["a, b", "c", "d", "e"]
    assert not looks_like_fasttext(["tags,text", "__label__a,b"])


@pytest.mark.parametrize(
    "y",
    [
        LISTS,
        list(map(tuple, LISTS)),
        list(map(set, LISTS)),
        pd.Series(LISTS),
        pd.DataFrame({"tags": [np.array(row) if row else None for row in LISTS]}),
        pd.Series(list(map("|".join, LISTS))),
    ],
)
def test_python_containers_give_the_same_tags(y):
    targets = read_targets(y, 4)
    assert (targets.tags, targets.matrix.toarray().tolist()) == (NAMES, MATRIX)


def test_equal_length_lists_are_tags_unless_binary():
    assert read_targets([["a", "b"], ["c", "a"]], 2).tags == ["a", "b", "c"]
    assert read_targets([[10, 2], [2]], 2).tags == [2, 10]
    for y in ([["yes", "no"], ["no", "no"]], [[1, 0], [0, 0]], pd.Series([[1, 0], [0, 0]])):
        assert read_targets(y, 2).matrix.toarray().tolist() == [[1, 0], [0, 0]]


def test_many_tags_stay_sparse(read, rng):
    cells = [f"t{a}|t{b}" for a, b in rng.integers(0, 20_000, (6000, 2))]
    y = read("x.csv", format_csv([*cells, *cells]), "tags").y
    assert sp.issparse(y) and y.sum() == 2 * sum(len(set(cell.split("|"))) for cell in cells)


def test_plain_string_among_lists_is_one_tag_on_request(read):
    data = read("x.csv", format_csv(["['a', 'b']", "set"]), "tags", kinds={"tags": "tags"})
    assert (data.label_names, data.y.tolist()) == (["a", "b", "set"], [[1, 1, 0], [0, 0, 1]])
