"""An exported graph finds the same tags in a cell as Python does."""

import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.data import list_syntax
from granjax.data.categories import Categories
from granjax.data.containers import convert_frame
from granjax.data.features import _count_tags
from granjax.serialization.onnx.graph import Graph, Port, create_input
from granjax.serialization.onnx.proto import serialize_graph
from granjax.serialization.onnx.tags import match_tags

onnxruntime = pytest.importorskip("onnxruntime")

TAGS = [
    *["a", "b", "a b", "a,b", "a|b", 'a", "b', "a: 1", "<a>", "[a]", "a/b", "a\\", "a\\d", "a\nb"],
    *["men", "men's", "pop", "pop (old)", "old", "Café", "ΟΔΟΣ", "日本", "🙂", "R&B", "tags"],
    *["4", "8", "12", "0", "-4", "0.5", "True", "None", "NA", "object", "array"],
]
CELLS = [
    *["", " ", "NA", "na", "?", "a", " A | b ", "a,b", "a b", "a;b", "pop (old)|men's", "[a] | b"],
    *["[]", "{}", "set()", "[a]", " [a, b] ", "[a b]", "[men's, pop (old)]", "{a,b}", "(4, 8)"],
    *["[None, a]", "[none]", '["None"]', '[null, "a"]', "[true, false]", "[4.0, 08]", "(a, b)"],
    *["[ 4  8 12]", "[-4.   0.5]", "[ True False]", "['a' 'b'\n 'a b']", "[np.True_, np.nan]"],
    *["array(['a', 'b'], dtype=object)", "array(['a'], dtype='object')", 'c("a", "men")'],
    *["[np.str_('a'), np.int64(4)]", "frozenset({'a'})", "('a',)", "[u'a', b'Caf\\xc3\\xa9']"],
    *['["CAF\\u00C9"]', '["Cafe\\u0301"]', '["R\\u0026B", "a\\/b"]', '[" a\\n"]', "['a\\d']"],
    *["['men\\'s']", '["\\u03bf\\u03b4\\u03bf\\u03c2"]', '[\n    "a",\n    "[a]"\n]'],
    *['{"a":1,"b":0}', '{"a": 0.0, "b": 10.0}', '{"a" : true, "b" : false, "men": null}'],
    *['{"a": "Y", "men": "no", "pop": "", "old": "0", "4": "-2"}', '{"a": 0, "A": 4}'],
    *["{a: yes, b: no}", "{4: np.int64(0), np.str_('a'): np.int64(8), 'b': np.False_}"],
    *['{"tags": ["a", "b"]}', '{"tags" : []}', "{'a: 1', 'b'}", "<a>", "<a> <a b>", "<a>|b"],
    *["__label__a __label__men's b", "__label__a|b"],
]
SYNTAXES = [*list_syntax.STRUCTURED_SYNTAXES, "|", ", ", " "]
FORMATTERS = [
    json.dumps,
    repr,
    ascii,
    "|".join,
    lambda tags: json.dumps(tags, ensure_ascii=False, indent=2),
    lambda tags: json.dumps({tag: index % 2 for index, tag in enumerate(tags)}),
    lambda tags: str(np.array(tags)),
    lambda tags: repr(np.array(tags)),
]


def assert_graph_matches_python(values, syntax, cells):
    tags, port = Categories(values), create_input("x", object, 1)
    output = Port("tags", match_tags(tags, syntax, port.tensor, "x"), (len(values),))
    session = onnxruntime.InferenceSession(serialize_graph(Graph([port], [output], {}), "tags"))
    (actual,) = session.run(None, {"x": np.array(cells, object)[:, None]})
    table = convert_frame(pd.DataFrame({"x": cells}))
    expected = _count_tags(table, 0, syntax, tags).toarray()
    assert [(cells[row], values[column]) for row, column in np.argwhere(actual != expected)] == []


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_every_cell_syntax_matches_python_in_every_column_syntax(syntax):
    cells = [format_cell(["b", tag]) for tag in TAGS for format_cell in FORMATTERS]
    assert_graph_matches_python(TAGS, syntax, CELLS + cells)


def test_tags_match_in_any_character_width():
    spellings = ["ＡＢ１", "aＢ1", "ｶﾞｽ", "ｶｽ", "a\u00a0b", "a\u3000b"]
    cells = [format_cell(["b", tag]) for tag in spellings for format_cell in FORMATTERS]
    assert_graph_matches_python(["AB1", "a b", "b", "ガス"], list_syntax.JSON, cells)


@hypothesis.given(
    st.lists(
        st.text("abé🙂 ,:|'\"\\/[](){}\n", min_size=1, max_size=4).map(str.strip).filter(bool),
        min_size=1,
        max_size=6,
        unique=True,
    )
)
def test_tags_with_arbitrary_punctuation_match_python(tags):
    lists = [tags, tags[1:], *([tag] for tag in tags), ["".join(tags)], ['", "'.join(tags)]]
    cells = [format_cell(row) for row in lists for format_cell in (json.dumps, repr, ascii)]
    assert_graph_matches_python(tags, list_syntax.JSON, cells)


def fit_classifier(columns, rng):
    """Returns a classifier whose labels tell each column's cells apart, and its training rows."""
    indices = rng.integers(0, 2, (200, len(columns)))
    x = pd.DataFrame(
        {name: np.take(columns[name], rows) for name, rows in zip(columns, indices.T, strict=True)}
    )
    kinds = dict.fromkeys(columns, "tags")
    return granjax.PooledClassifier(n_members=1, max_epochs=2, column_kinds=kinds).fit(
        x, indices
    ), x


def test_exported_classifier_matches_python_on_training_rows(rng, tmp_path):
    columns = {
        "escape": [json.dumps(["Café"]), json.dumps(["tea"])],
        "apostrophe": ['["men\'s"]', '["men"]'],
        "parentheses": ['["pop (old)"]', '["pop"]'],
        "mapping": ['{"a":1,"b":0}', '{"a":0,"b":1}'],
        "numpy": ["[ 4  8 12]", "[ 4 16]"],
    }
    model, x = fit_classifier(columns, rng)
    granjax.to_onnx(model, tmp_path / "model.onnx")
    inputs = {name: x[[name]].to_numpy(object) for name in x}
    actual, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert np.ptp(actual, axis=0).min() > 0.5
    np.testing.assert_allclose(actual, model.predict_proba(x), rtol=0, atol=1e-4)


def test_tags_that_are_equal_as_numbers_are_rejected_by_name(rng, tmp_path):
    model, _ = fit_classifier({"versions": ["3.1|old", "3.10|new"], "other": ["a|b", "a"]}, rng)
    with pytest.raises(ValueError, match=r"column 'versions' .* tags '3.1' and '3.10'"):
        granjax.to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_tag_with_a_lone_surrogate_is_rejected_by_name():
    x = create_input("x", object, 1).tensor
    with pytest.raises(ValueError, match=r"column 'moods' .* tag '\\ud83d' is not valid Unicode"):
        match_tags(Categories(["\ud83d"]), list_syntax.JSON, x, "moods")
