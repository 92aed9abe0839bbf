"""Exported files give the same outputs in onnxruntime as the estimators do in Python."""

import copy
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

import granjax
from granjax import CAIMDiscretizer, ELMDiscretizer, PooledClassifier
from granjax.cli.main import main
from granjax.nn.modules import ModulePytree

FORMAT_1 = Path(__file__).parents[1] / "estimators" / "format_1"
FAST_SETTINGS = {"max_epochs": 8, "n_members": 2, "hidden_sizes": (16,)}
COUNT_COLUMNS = [f"word{number}" for number in range(4)]


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"row-{seed}-{row}" for row in range(row_count)],
            "size": rng.normal(size=row_count),
            "town": rng.choice(["Paris", "Zürich", "new york", ""], row_count),
            "coded": np.where(
                rng.random(row_count) < 0.1, -999, rng.normal(50, 5, row_count).round()
            ),
            "when": pd.to_datetime(1.7e9 + rng.integers(0, 60, row_count), unit="s"),
            "sex": rng.choice(["f", "m"], row_count),
            "flag": rng.random(row_count) < 0.4,
            "tick": np.where(rng.random(row_count) < 0.3, 1, np.nan),
            "zip": pd.Categorical(rng.choice(["7", "12", "0"], row_count)),
            "same": 3.0,
            "empty": np.nan,
            "planet": "Earth",
        }
    )
    frame[COUNT_COLUMNS] = rng.poisson(0.7, (row_count, 4)).astype(float)
    frame.loc[::9, "size"] = np.nan
    return frame


TRAINING = make_table(300, 0)
LABELS = pd.DataFrame(
    {
        "big": TRAINING["size"] > 0.3,
        "late": TRAINING["when"].dt.second > 30,
        "local": (TRAINING["town"] == "Paris") | (TRAINING["coded"] < 0),
        "wordy": (TRAINING["word0"] > 0) & (TRAINING["zip"] != "7") | (TRAINING["sex"] == "f"),
        "never": False,
    }
)
COLUMN_KINDS = dict.fromkeys(COUNT_COLUMNS, "count")


def make_edge_case_rows():
    x = make_table(120, 1).astype({"zip": object, "flag": float})
    x.loc[:7, "town"] = ["Oslo", "PARIS", "zu\u0308rich", "New York", "NA", "?", None, "paris"]
    x.loc[8:11, "sex"] = ["x", None, "M", "N/A"]
    x.loc[12:16, "zip"] = ["7.0", "99", None, "false", "nan"]
    x.loc[17:21, "size"] = [1e300, -1e300, 1e9, -40, -999]
    x.loc[22:24, "coded"] = [np.nan, -998, 1e6]
    x.loc[25:26, "when"] = [pd.NaT, pd.Timestamp("1970-01-02")]
    x.loc[27:28, ["flag", "tick"]] = [[np.nan, 0], [5, 2]]
    x.loc[29:31, COUNT_COLUMNS] = [[0, 0, 0, 0], [np.nan, 0.5, -3, 2], [1e300, 0, 1, 1e5]]
    return x


NEW_ROWS = make_edge_case_rows()


@pytest.fixture
def export_model(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def create_session(model):
        granjax.to_onnx(model, tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", options)

    return create_session


def run_session(session, x):
    if not isinstance(x, pd.DataFrame):
        return session.run(None, {"x": x})
    feed = {}
    for port in session.get_inputs():
        column = x[port.name]
        if port.type == "tensor(string)":
            cells = column.astype(object).where(column.notna(), "").to_numpy(object)
        elif column.dtype.kind == "M":
            cells = (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        else:
            cells = column.to_numpy(float)
        feed[port.name] = cells[:, None]
    return session.run(None, feed)


def read_metadata(session):
    return {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }


def assert_same_predictions(session, model, x):
    probabilities, decisions = run_session(session, x)
    np.testing.assert_allclose(probabilities, model.predict_proba(x), rtol=0, atol=1e-4)
    predictions = decisions if model.multilabel_ else model.classes_[decisions]
    np.testing.assert_array_equal(predictions, model.predict(x))


def replace_model_fields(classifier, **fields):
    other = copy.copy(classifier)
    other.model_ = dataclasses.replace(classifier.model_, **fields)
    return other


@pytest.fixture(scope="module")
def default_classifier():
    return PooledClassifier(column_kinds=COLUMN_KINDS, **FAST_SETTINGS).fit(TRAINING, LABELS)


@pytest.fixture(scope="module")
def array_classifier():
    """Two classes, from numbers and a category that is written as numbers."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(300, 2)), rng.choice([0, 2.5, 7, np.nan], 300)])
    y = np.where((x[:, 0] > 0) ^ (x[:, 2] == 7), "up", "down")
    model = PooledClassifier(column_kinds={2: "category"}, **FAST_SETTINGS).fit(x, y)
    x[:5] = [[np.nan, 0, 3], [1e200, 0, -0.0], [0, -1e9, np.nan], [0, 0, 7.000000001], [0, 0, -1]]
    return model, x


@pytest.fixture(scope="module")
def count_classifier():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.03, (300, 1500)).astype(float)
    y = x[:, :200].reshape(300, 20, 10).sum(axis=2) > 0
    return PooledClassifier(**FAST_SETTINGS).fit(sp.csr_array(x), y), x


def test_default_classifier_matches_on_every_column_type(default_classifier, export_model):
    assert set(default_classifier.columns_["kind"]) == {
        "number",
        "date",
        "flag",
        "category",
        "count",
        "id",
    }
    assert_same_predictions(export_model(default_classifier), default_classifier, NEW_ROWS)


def test_used_columns_are_inputs_and_names_are_metadata(default_classifier, export_model):
    session = export_model(default_classifier)
    used = default_classifier.columns_.query("reason == ''")
    types = ["tensor(string)" if kind == "category" else "tensor(double)" for kind in used["kind"]]
    assert [(port.name, port.type, port.shape) for port in session.get_inputs()] == [
        (name, kind, ["rows", 1]) for name, kind in zip(used["name"], types, strict=True)
    ]
    assert [port.name for port in session.get_outputs()] == ["probabilities", "decisions"]
    assert read_metadata(session)["labels"] == list(LABELS)
    assert read_metadata(session)["categories"]["town"] == ["new york", "Paris", "Zürich"]


def test_single_row_and_empty_batch_are_supported(default_classifier, export_model):
    session = export_model(default_classifier)
    assert_same_predictions(session, default_classifier, NEW_ROWS[40:41])
    assert [output.shape for output in run_session(session, NEW_ROWS[:0])] == [(0, 5), (0, 5)]


def test_category_variant_is_not_an_unseen_value(default_classifier, export_model):
    session = export_model(default_classifier)
    variant, unseen, known = (
        run_session(session, NEW_ROWS.assign(town=town))[0] for town in (" pArIs", "Oslo", "Paris")
    )
    np.testing.assert_array_equal(variant, known)
    assert abs(variant - unseen).max() > 0.01


@pytest.mark.parametrize("at_least_one", [False, True])
def test_decisions_use_per_label_thresholds(default_classifier, export_model, at_least_one):
    model = copy.copy(default_classifier)
    model.threshold_, model.at_least_one_ = np.array([0.9, 0.8, 0.95, 0.99, 0.5]), at_least_one
    session = export_model(model)
    assert_same_predictions(session, model, NEW_ROWS)
    assert run_session(session, NEW_ROWS)[1].any(axis=1).all() == at_least_one


def test_explicit_pooling_layers_match(export_model):
    settings = {"feature_layers": 2, "label_layers": 1, "activation": "tanh", **FAST_SETTINGS}
    model = PooledClassifier(column_kinds=COLUMN_KINDS, **settings | {"hidden_sizes": (16, 8)})
    assert_same_predictions(export_model(model.fit(TRAINING, LABELS)), model, NEW_ROWS)


def test_paper_configuration_matches(export_model):
    model = PooledClassifier.from_paper(column_kinds=COLUMN_KINDS, max_epochs=8, feature_layers=1)
    assert_same_predictions(export_model(model.fit(TRAINING, LABELS)), model, NEW_ROWS)


@pytest.mark.parametrize("threshold", [None, 0.8])
def test_classes_from_an_array_match(array_classifier, export_model, threshold):
    model, x = copy.copy(array_classifier[0]), array_classifier[1]
    model.class_threshold_ = threshold
    session = export_model(model)
    assert [(port.name, port.shape) for port in session.get_inputs()] == [("x", ["rows", 3])]
    assert_same_predictions(session, model, x)


def test_tiny_class_probabilities_keep_their_ratios(array_classifier, export_model):
    model, x = array_classifier
    model = replace_model_fields(model, bias=model.model_.bias - 30)
    assert_same_predictions(export_model(model), model, x)


def test_counts_match(count_classifier, export_model):
    model, x = count_classifier
    assert set(model.columns_["kind"]) == {"count"}
    assert_same_predictions(export_model(model), model, x)


@pytest.mark.parametrize("coefficient_count", [0, 500])
def test_pruned_linear_model_is_small_and_matches(
    count_classifier, export_model, tmp_path, coefficient_count
):
    model, x = count_classifier
    magnitudes = abs(model.model_.links)
    coefficients = model.model_.links * (
        magnitudes > np.sort(magnitudes.ravel())[-1 - coefficient_count]
    )
    linear_only = replace_model_fields(
        model, links=coefficients, network_share=0 * model.model_.network_share
    )
    assert_same_predictions(
        export_model(replace_model_fields(linear_only, network=None, variables=None)),
        linear_only,
        x,
    )
    # An index and a value per coefficient, at worst one per row, and each column's idf.
    assert (tmp_path / "model.onnx").stat().st_size < 12 * coefficient_count + 4 * x.shape[1] + 3000


@pytest.mark.parametrize(
    "model",
    [
        ELMDiscretizer(20),
        ELMDiscretizer(8, targets="labels"),
        ELMDiscretizer(21, units="random", packed=True),
        CAIMDiscretizer(),
        CAIMDiscretizer("ordinal"),
    ],
    ids=repr,
)
def test_bits_and_bit_names_match(model, export_model):
    session = export_model(model.fit(TRAINING, LABELS))
    np.testing.assert_array_equal(
        run_session(session, NEW_ROWS)[0], model.transform(NEW_ROWS), strict=True
    )
    assert read_metadata(session)["bits"] == model.get_feature_names_out().tolist()


def test_oblique_bits_match_and_are_zero_for_missing_values(export_model, rng):
    x = rng.normal(size=(300, 1)) + 0.05 * rng.normal(size=(300, 2))
    model = ELMDiscretizer(8).fit(x)
    x[0, 0] = np.nan
    assert model.predicates_.is_sum.all() and not model.transform(x)[0].any()
    np.testing.assert_array_equal(run_session(export_model(model), x)[0], model.transform(x))


def test_value_equal_to_a_cut_gets_the_same_bits(export_model, tagged):
    model = CAIMDiscretizer().fit(*tagged)
    x = np.array([cuts[:2] for cuts in model.cuts_]).T
    np.testing.assert_array_equal(run_session(export_model(model), x)[0], model.transform(x))


def test_named_numeric_columns_are_one_matrix_input(export_model):
    x = TRAINING[["id", "size", "coded"]]
    model = CAIMDiscretizer().fit(x, LABELS)
    session = export_model(model)
    assert read_metadata(session)["columns"] == list(x)
    np.testing.assert_array_equal(
        run_session(session, x.assign(id=0).to_numpy())[0], model.transform(x)
    )


def test_column_names_may_collide_with_tensor_names(export_model):
    x = TRAINING[["town", "size", "coded"]].set_axis(["bits", "t1", "bits_"], axis=1)
    model = CAIMDiscretizer().fit(x, LABELS)
    np.testing.assert_array_equal(run_session(export_model(model), x)[0], model.transform(x))


def test_exported_file_runs_without_jax(array_classifier, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    model, x = array_classifier
    monkeypatch.chdir(tmp_path)
    granjax.save(model, "m.npz")
    np.save("x.npy", x)
    assert main(["export", "--model=m.npz", "--output=m.onnx"]) == 0
    script = (
        "import sys, numpy as np, onnxruntime as ort;"
        "np.save('p.npy', ort.InferenceSession('m.onnx').run(None, {'x': np.load('x.npy')})[0]);"
        "assert not {'jax', 'granjax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_allclose(np.load("p.npy"), model.predict_proba(x), rtol=0, atol=1e-4)


def test_rejected_model_keeps_an_existing_file(tmp_path):
    (path := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(ValueError, match="format 1"):
        granjax.to_onnx(granjax.load(FORMAT_1 / "PooledClassifier.npz"), path)
    assert path.read_text() == "old"


def make_texts(row_count, seed):
    words = ["ΟΔΟΣ", "οδός", "άνεμος", "Καθαρός", "भारी", "बारिश", "साफ़", "है"]
    words += ["今天下了大雨", "天空", "晴朗", "Rain", "sky,", "İz"]
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words, length)) for length in rng.integers(0, 7, row_count)]


@pytest.mark.parametrize(
    "model",
    [PooledClassifier(**FAST_SETTINGS), PooledClassifier.from_paper(max_epochs=8)],
    ids=["default", "paper"],
)
def test_text_columns_beside_other_columns_match(model, export_model):
    def make_rows(table, seed):
        texts = {name: make_texts(len(table), seed + i) for i, name in enumerate(["title", "body"])}
        return table[["size", "town", "word0"]].assign(**texts, unused="")

    x, new = make_rows(TRAINING, 0), make_rows(make_table(60, 1), 2)
    y = LABELS.assign(rain=x["title"].str.contains("बारिश"), road=x["body"].str.contains("ΟΔΟΣ"))
    kinds = dict.fromkeys(["title", "body", "unused"], "text") | {"word0": "count"}
    session = export_model(model.set_params(column_kinds=kinds).fit(x, y))
    assert [port.name for port in session.get_inputs()] == list(x.drop(columns="unused"))
    for rows in (new, new[:1], new[:1].assign(title="", body="NA")):
        assert_same_predictions(session, model, rows)
    assert [output.shape for output in run_session(session, new[:0])] == [(0, 7), (0, 7)]


@pytest.mark.parametrize("name", ["multilingual", "tags"])
def test_format_2_text_models_match(name, export_model, rng):
    model = granjax.load(FORMAT_1.with_name("format_2") / f"{name}.npz")
    x = pd.DataFrame(index=range(80))
    for index, column in enumerate(model.input_names_):
        if vocabulary := model.encoder_.vocabularies.get(index):
            assert not vocabulary.keeps_marks
            terms = [*vocabulary.words, *vocabulary.characters]
            x[column] = [" ".join(rng.choice(terms, 9)) + text for text in make_texts(len(x), 0)]
        else:
            x[column] = np.nan
    assert model.encoder_.vocabularies
    probabilities, _ = run_session(export_model(model), x)
    np.testing.assert_allclose(probabilities, model.predict_proba(x), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["cooking", "disasters", "goemotions", "netflix"])
def test_suite_text_sets_match(name, export_model):
    if not os.environ.get("GRANJAX_DATA"):
        pytest.skip("GRANJAX_DATA is not set")
    directory = Path(os.environ["GRANJAX_DATA"], "suite")
    training, test = (
        pd.read_csv(directory / f"{name}-{split}.csv.gz", nrows=1500, na_filter=False)
        for split in ("train", "test")
    )
    tags = [cell.split("|") if cell else [] for cell in training["tags"]]
    model = PooledClassifier(**FAST_SETTINGS).fit(training[["text"]], tags)
    probabilities, _ = run_session(export_model(model), test)
    expected = model.predict_proba(test[["text"]])
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-4)


def test_export_command_writes_a_tagger_of_plain_texts(tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    texts, new = make_texts(100, 0), make_texts(20, 1)
    tags = [["rain" if "Rain" in text else "dry"] for text in texts]
    granjax.save(model := PooledClassifier(**FAST_SETTINGS).fit(texts, tags), "m.npz")
    assert main(["export", "--model=m.npz", "--output=m.onnx"]) == 0
    outputs = onnxruntime.InferenceSession("m.onnx").run(None, {"x0": [[text] for text in new]})
    np.testing.assert_allclose(outputs[0], model.predict_proba(new), rtol=0, atol=1e-4)


def test_unsupported_models_are_rejected_by_name(default_classifier, tmp_path):
    unnamed = TRAINING[["town", "size"]].set_axis(["town", ""], axis=1)
    custom_network = ModulePytree(default_classifier.model_.network.module.clone(body=nn.Dense(5)))
    for model, message in [
        (replace_model_fields(default_classifier, network=custom_network), "network Dense"),
        (granjax.load(FORMAT_1 / "PooledClassifier.npz"), "format 1.*fit it again"),
        (granjax.FeaturePooler(), "a FeaturePooler cannot"),
        (CAIMDiscretizer().fit(unnamed, LABELS), "column '' cannot"),
    ]:
        with pytest.raises(ValueError, match=message):
            granjax.to_onnx(model, tmp_path / "m.onnx")
    with pytest.raises(NotFittedError):
        granjax.to_onnx(ELMDiscretizer(), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "output", "status", "message"),
    [
        ("CAIMDiscretizer", "m.csv", 1, "end the name in .onnx"),
        ("CAIMDiscretizer", "m.npz", 2, "would overwrite --model"),
        ("CAIMDiscretizer", "-", 2, "name a file"),
        ("CAIMDiscretizer", "", 2, "--output is required"),
        ("CMantecClassifier", "m.onnx", 1, "m.npz: a CMantecClassifier cannot be exported"),
    ],
)
def test_export_command_reports_errors_and_writes_nothing(
    model, output, status, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("m.npz").write_bytes((FORMAT_1 / f"{model}.npz").read_bytes())
    assert main(["export", "--model=m.npz", f"--output={output}"]) == status
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["m.npz"]


def test_missing_onnx_package_gives_install_command(default_classifier, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ValueError, match="pip install onnx"):
        granjax.to_onnx(default_classifier, tmp_path / "m.onnx")


def test_categories_match_ignoring_case_and_whitespace(export_model, rng):
    values = [
        "iPhone",
        "Paris",
        "McLean",
        "ΟΔΟΣ",
        "a.b+(c)",
        "007",
        *(f"shop {index}" for index in range(300)),
    ]
    x = pd.DataFrame({"name": rng.choice(values, 3000), "active": rng.choice(["yes", "no"], 3000)})
    y = np.column_stack([x["name"].str.len() % 2 == 0, x["active"] == "yes"])
    model = PooledClassifier(**FAST_SETTINGS).fit(x, y)
    names = [
        "IPHONE",
        " Paris",
        "mcLEAN\t",
        "οδος",
        "A.B+(C)",
        "aXb+(c)",
        "7.00",
        "SHOP 299 ",
        "shop",
    ]
    new = pd.DataFrame(
        {"name": names, "active": ["Y", " no", "TRUE", "n", "0", "1", "maybe", "", "Yes"]}
    )
    assert_same_predictions(export_model(model), model, new)
    bits = CAIMDiscretizer().fit(x, y)
    np.testing.assert_array_equal(run_session(export_model(bits), new)[0], bits.transform(new))


def test_categories_match_in_any_character_width(export_model, rng):
    spellings = [
        "AB1",
        "ＡＢ１",
        "aＢ1",
        "ガス",
        "ｶﾞｽ",
        "ガｽ",
        "a b",
        "a\u00a0b",
        "a\u3000b",
        "ｚ",
        "other",
    ]
    x = pd.DataFrame({"name": rng.choice(spellings, 600)})
    y = np.column_stack([x["name"].isin(spellings[start : start + 3]) for start in (0, 3, 6, 9)])
    model = PooledClassifier(**FAST_SETTINGS).fit(x, y)
    new = pd.DataFrame({"name": [*spellings, "Z", "ＯＴＨＥＲ", "カス"]})
    assert_same_predictions(export_model(model), model, new)


def test_derived_features_tags_and_ordered_categories_match(export_model, rng):
    genres = np.array(["drama", "crime", "sci-fi", "docudrama"])
    x = pd.DataFrame(rng.poisson(0.1, (600, 12)) * 2.5).add_prefix("amount")
    x["when"] = pd.to_datetime(rng.integers(-(10**9), 2 * 10**9, 600), unit="s")
    x["zip"] = rng.choice([10115, 20095, 80331, 50667], 600)
    x["height"] = rng.choice([-1, np.nan, *range(160, 170)], 600)
    x["size"] = pd.Categorical.from_codes(rng.integers(-1, 3, 600), ["S", "M", "L"], ordered=True)
    x["genres"] = ["|".join(genres[row]) for row in rng.random((600, 4)) < 0.4]
    x["moods"] = [json.dumps(genres[row].tolist()) for row in rng.random((600, 4)) < 0.4]
    y = np.column_stack(
        [
            x["when"].dt.month > 6,
            x["zip"] == 20095,
            x["height"] < 0,
            x["size"] > "S",
            x["genres"].str.contains("crime"),
        ]
    )
    model = PooledClassifier(**FAST_SETTINGS).fit(x, y)
    assert {"derived", "total"} <= set(model.encoder_.roles) and len(model.encoder_.tags) == 2
    new = x.assign(
        genres=x["genres"].str.upper().str.replace("|", " | "), zip=x["zip"] + (x.index % 9 == 0)
    )
    assert_same_predictions(export_model(model), model, new)
    bits = ELMDiscretizer(64).fit(x, y)
    np.testing.assert_array_equal(run_session(export_model(bits), x)[0], bits.transform(x))
