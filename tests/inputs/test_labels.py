"""Labels as users' tools write them."""

import json

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.estimators.labels.targets import read_targets

IDS = np.array([0, 4, 8, 12])


def to_csv(texts, cells, **options):
    return pd.DataFrame({"text": texts, "labels": cells}).to_csv(index=False, **options)


@pytest.mark.parametrize(
    "format_cell",
    [
        lambda row: str(row.tolist()),
        lambda row: str(row.astype(float).tolist()),
        lambda row: str(row.astype(bool).tolist()),
        lambda row: json.dumps(row.astype(bool).tolist()),
        lambda row: str(row),
        lambda row: str(row.astype(float)),
        lambda row: str(tuple(row.tolist())),
        lambda row: str(list(row)),
        lambda row: ",".join(map(str, row)),
        lambda row: " ".join(map(str, row)),
    ],
)
def test_multi_hot_cells_are_labels(read, tickets, format_cell):
    texts, y, _ = tickets
    cells = list(map(format_cell, y))
    training = read("x.csv", to_csv(texts, cells), "labels")
    assert (training.label_names, training.y.tolist()) == (["y0", "y1", "y2", "y3"], y.tolist())
    assert (
        read("test.csv", to_csv(texts[:1], cells[:1]), like=training).y.tolist() == y[:1].tolist()
    )
    assert read_targets(pd.Series(cells), len(y)).matrix.toarray().tolist() == y.tolist()


@pytest.mark.parametrize("dtype", [int, float, bool])
@pytest.mark.parametrize("source", ["x.jsonl", "x.parquet", "series"])
def test_typed_multi_hot_lists_are_labels(tmp_path, tickets, source, dtype):
    texts, y, _ = tickets
    frame = pd.DataFrame({"text": texts, "labels": y.astype(dtype).tolist()})
    frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "x.parquet")
    if source == "series":
        actual = read_targets(frame["labels"], len(y)).matrix.toarray()
    else:
        actual = granjax.read_dataset(tmp_path / source, "labels").y
    assert actual.tolist() == y.tolist()


def test_multi_hot_file_is_fitted_and_predicted_as_four_labels(run_command, tickets, tmp_path):
    texts, y, _ = tickets
    (tmp_path / "x.csv").write_text(to_csv(texts, list(map(str, y.tolist()))))
    run_command("fit --data=x.csv --labels=labels --model=m.npz --n_members=1")
    lines = run_command("predict --data=x.csv --model=m.npz").out.splitlines()
    assert lines == ["y0,y1,y2,y3", *(",".join(map(str, row)) for row in y)]


@pytest.mark.parametrize("cell", ["[1, 0, 0]", "[0.2, 0.8, 0, 0]"])
def test_invalid_multi_hot_cell_is_refused_by_line(read, cell):
    with pytest.raises(ValueError, match="line 4, 'labels': .* is not a list of 4 values"):
        read("x.csv", to_csv(list("abc"), ["[1, 0, 0, 1]", "[0, 1, 0, 0]", cell]), "labels")


@pytest.mark.parametrize(
    "format_cell",
    [
        lambda tags: str(list(tags)),  # [np.str_('billing')]
        lambda tags: str(tags),
        lambda tags: repr(tags),
        lambda tags: str(frozenset(tags.tolist())),
        lambda tags: json.dumps({"choices": tags.tolist()}) if len(tags) > 1 else tags[0],
        lambda tags: str(dict.fromkeys(tags.tolist(), 100.0)),
        lambda tags: json.dumps(
            {"spam": 0, "ham": None, "eggs": False} | dict.fromkeys(tags, True)
        ),
        lambda tags: "#".join(tags),
        lambda tags: "".join(f"<{tag}>" for tag in tags),
        lambda tags: " ".join(f"<{tag}>" for tag in tags),
    ],
)
def test_structured_cells_give_clean_tags(read, tickets, format_cell):
    texts, y, names = tickets
    cells = [format_cell(names[row > 0]) for row in y]
    training = read("x.csv", to_csv(texts, cells), "labels")
    assert (training.label_names, training.y.tolist()) == (names.tolist(), y.tolist())
    for row in range(8):
        test = read("test.csv", to_csv(texts[:1], [cells[row]]), like=training)
        assert test.y.tolist() == [y[row].tolist()]
    assert read_targets(pd.Series(cells), len(y)).tags == names.tolist()


@pytest.mark.parametrize("source", ["x.jsonl", "x.parquet", "series"])
def test_typed_mappings_give_their_keys(tmp_path, tickets, source):
    texts, y, names = tickets
    frame = pd.DataFrame(
        {
            "text": texts,
            "labels": [dict(zip(names.tolist(), row, strict=True)) for row in y.tolist()],
        }
    )
    frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "x.parquet")
    if source == "series":
        actual = read_targets(frame["labels"], len(y)).matrix.toarray()
    else:
        actual = granjax.read_dataset(tmp_path / source, "labels").y
    assert actual.tolist() == y.tolist()


def test_numpy_integer_lists_give_their_ids(read, tickets):
    texts, y, _ = tickets
    data = read("x.csv", to_csv(texts, [str(IDS[row > 0]) for row in y]), "labels")
    assert (data.label_names, data.y.tolist()) == (["0", "4", "8", "12"], y.tolist())


@pytest.mark.parametrize("cell", ["['a', 'b'", "[['a'], ['b']]", '[{"tag": "a"}]', "[1 2 ... 9]"])
def test_broken_structured_cell_is_refused_by_line(read, cell):
    with pytest.raises(ValueError, match="line 3, 'labels': .* is not a complete, flat list"):
        read("x.csv", to_csv(list("abc"), ["['a']", cell, "['b']"]), "labels")


@pytest.mark.parametrize(
    "classes",
    [
        ["C", "C#", "F#", "Go"],
        ["EU", "NA", "APAC"],
        ["none", "mild", "null"],
        ["<=50K", ">50K"],
        ["A", "-"],
    ],
)
def test_class_names_are_kept(read, classes):
    data = read("x.csv", to_csv(np.arange(len(classes)) + 0.5, classes), "labels")
    assert data.y.tolist() == classes
    assert read("test.csv", to_csv([0.5], classes[1:2]), like=data).y.tolist() == classes[1:2]
    assert read_targets(pd.Series(classes), len(classes)).names == sorted(classes)


def test_tag_named_null_is_kept(read):
    data = read("x.csv", to_csv([0.5, 1.5, 2.5], ["null|java", "null", "java"]), "labels")
    assert (data.label_names, data.y.tolist()) == (["java", "null"], [[1, 1], [0, 1], [1, 0]])


@pytest.mark.parametrize("values", [["yes", "no"], ["3", "7"]])
def test_na_is_unknown_among_binary_or_numeric_labels(read, values):
    y = read("x.csv", to_csv([0.5, 1.5, 2.5, 3.5], [*values, "NA", "NaN"]), "labels").y
    assert pd.isna(y).ravel().tolist() == [False, False, True, True]


def test_class_with_a_comma_beside_its_prefix_raises(read):
    cells = ["Washington, DC", "Washington", "Oregon", "Texas"]
    with pytest.raises(ValueError, match="--kinds=labels:tags or labels:category"):
        read("x.csv", to_csv([0.5, 1.5, 2.5, 3.5], cells), "labels")


@pytest.mark.parametrize("first_row", range(6))
@pytest.mark.parametrize(
    "format_cell",
    [
        lambda ids: ",".join(map(str, ids)),
        lambda ids: " ".join(f"<http://example.org/s/{subject}>" for subject in ids),
        lambda ids: "\t".join(f"http://example.org/s/{subject}" for subject in ids),
    ],
)
def test_headerless_tsv_keeps_every_row(read, tickets, format_cell, first_row):
    texts, y, _ = tickets
    lines = [f"{text}\t{format_cell(IDS[row > 0])}\n" for text, row in zip(texts, y, strict=True)]
    data = read("x.tsv", "".join(lines[first_row:]), -1)
    assert data.x.iloc[:, 0].tolist() == texts[first_row:]
    assert sorted(data.y.T.tolist()) == sorted(y[first_row:].T.tolist())


def test_unquoted_commas_in_a_text_are_not_taken_for_tag_fields(read):
    rows = [
        f"rain on day {day}{', and wind' * (day % 2)},{'wet' if day % 3 else 'dry'}"
        for day in range(30)
    ]
    with pytest.raises(ValueError, match="line 3 has 3 fields"):
        read("x.csv", "\n".join(["text,label", *rows]), "label")


def test_survey_columns_hold_their_option_or_a_blank(read, tickets):
    texts, y, names = tickets
    rows = [
        f"{text},{','.join(np.where(row, names, ''))},Other,fax"
        for text, row in zip(texts, y, strict=True)
    ]
    content = "\n".join([f"Comment,{','.join(f'Topic - {name}' for name in names)},Via,Via", *rows])
    data = read("x.csv", content, "Topic*")
    assert (data.feature_names, data.y.tolist()) == (["Comment", "Via", "Via.1"], y.tolist())
    assert read("test.csv", content, like=data).y.tolist() == y.tolist()
    with pytest.raises(ValueError, match="two columns are named 'Via'"):
        read("x.csv", content, "Topic*", drop="Via")


def test_one_and_dash_are_yes_and_no(read):
    assert read("x.csv", "a,y,z\n.5,1,-\n1.5,-,1\n", "y,z").y.tolist() == [[1, 0], [0, 1]]


def test_long_format_is_merged_by_id_and_otherwise_explained(read, tickets):
    texts, y, names = tickets
    rows, labels = np.nonzero(y)
    frame = pd.DataFrame(
        {"key": [f"D{row}" for row in rows], "text": np.array(texts)[rows], "code": names[labels]}
    )
    content = frame.to_csv(index=False)
    data = read("x.csv", content, "code", id="key")
    assert (data.label_names, data.y.tolist()) == (names.tolist(), y.tolist())
    assert data.x["text"].tolist() == texts and data.ids["key"].is_unique
    assert read("test.csv", content, like=data).y.tolist() == y.tolist()
    with pytest.raises(ValueError, match="one row for each tag.*--id"):
        read("x.csv", content, "code")
    assert read("x.csv", content, "code", kinds={"code": "tags"}).y.tolist() == y.tolist()
    assert read("x.csv", content, "code", kinds={"code": "category"}).y.shape == (len(rows),)


def test_header_repeated_in_joined_files_is_skipped(read):
    part = "size,species\n1.5,ant\n2.5,bee\n"
    data = read("x.csv", f"{part}\ufeff{part}{part}", "species")
    assert (data.x.ravel().tolist(), data.y.tolist()) == ([1.5, 2.5] * 3, ["ant", "bee"] * 3)


@pytest.mark.parametrize("scale", [10, 100_000, 0.37])
def test_elm_bits_predict_a_numeric_target(rng, scale):
    x = rng.normal(size=(2000, 6))
    y = ((x[:, 0] + x[:, 1]) * max(scale, 10)).round() * min(scale, 1)
    bits = granjax.ELMDiscretizer(16, targets="labels").fit_transform(x, y.astype(type(scale)))
    design = np.column_stack([bits, np.ones(len(y))])
    assert (y - design @ np.linalg.lstsq(design, y)[0]).var() < 0.1 * y.var()


def test_rows_that_predictably_have_no_label_get_none(rng):
    x = rng.normal(size=(3000, 5))
    is_unlabelled = x[:, 4] > np.quantile(x[:, 4], 0.96)
    y = (x[:, :4].argmax(axis=1)[:, None] == np.arange(4)) & ~is_unlabelled[:, None]
    model = granjax.PooledClassifier().fit(x, y)
    assert model.predict(x[x[:, 4] > 2.1]).any(axis=1).mean() < 0.05


@pytest.mark.parametrize(
    "cell", ['{"label": "cat"}', '{"name": "cat", "id": 1}', "{'a': 0.9, 'b': 0.1}"]
)
def test_mapping_with_other_values_than_indicators_is_refused(read, cell):
    content = to_csv([0.5, 1.5], [cell, cell.replace("a", "o")])
    with pytest.raises(ValueError, match="line 2, 'labels': the key .*--kinds=NAME:category"):
        read("x.csv", content, "labels")
    assert read("x.csv", content, "labels", kinds={"labels": "category"}).y[0] == cell


def test_mapping_values_may_be_any_boolean_or_integer(read):
    cells = ['{"a": "N", "b": "Y"}', "{'a': np.float64(2.0), 'b': 0e0}"]
    assert read("x.csv", to_csv([0.5, 1.5], cells), "labels").y.tolist() == [[0, 1], [1, 0]]


def test_multi_hot_list_of_another_length_is_refused_in_a_test_file(read):
    training = read("x.csv", to_csv([0.5, 1.5], ["[1, 0, 0]", "[0, 1, 1]"]), "labels")
    with pytest.raises(ValueError, match="line 2, 'labels': .* is not a list of 3 values"):
        read("test.csv", to_csv([0.5], ["[1, 0, 0, 1]"]), like=training)


@pytest.mark.parametrize("rows", [".5,1,negative\n1.5,0,\n", ".5,Email,unknown\n1.5,,\n"])
def test_string_beside_blanks_is_refused_outside_a_survey(read, rows):
    with pytest.raises(ValueError, match="line 2: label '.' has the value"):
        read("x.csv", f"a,y,z\n{rows}", "y,z")


@pytest.mark.parametrize("rows", [".5,1,0\n1.5,0,1\n", ".5,1,\n1.5,,Phone\n"])
def test_test_file_may_not_introduce_an_option_string(read, rows):
    training = read("x.csv", f"a,y,z\n{rows}", "y,z")
    with pytest.raises(ValueError, match="label 'z' has the value 'negative'"):
        read("test.csv", "a,y,z\n.5,1,negative\n1.5,,\n", like=training)


def test_survey_option_may_be_in_every_row_or_in_none(read):
    training = read("x.csv", "a,x,y,z\n.5,Email,,\n1.5,Email,Phone,\n", -3)
    assert training.y.tolist() == [[1, 0, 0], [1, 1, 0]]
    assert read("test.csv", "a,x,y,z\n.5,Email,Phone,Fax\n", like=training).y.tolist() == [[1] * 3]


@pytest.mark.parametrize("document_count", [40, 100, 1000])
def test_long_format_with_periodic_rows_is_detected(read, document_count):
    rows = [f"{i},{i + 0.5},{tag}" for i in range(document_count) for tag in "ab"[: 1 + i % 2]]
    content = "\n".join(["id,z,y", *rows])
    with pytest.raises(ValueError, match="one row for each tag"):
        read("x.csv", content, "y")
    y = read("x.csv", content, "y", kinds={"y": "tags"}).y
    assert y.tolist() == [[1, 0], [1, 1]] * (document_count // 2)
