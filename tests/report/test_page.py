import dataclasses
import html.parser
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import precision_score, recall_score

import granjax
from granjax.estimators.assessment import Assessment
from granjax.nn.training_loop import History
from granjax.report.curves import plot_calibration
from granjax.report.inline_plots import build_precision_recall_plots
from granjax.report.page import render_classifier_page, sample_evaluation_data
from granjax.report.sections import (
    build_explained_rows,
    build_label_cards,
    build_score_rows,
)

MARKUP = "<script>$x_$</script>"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Markup in a column's name, a category, a text and a label; a predictive missing value."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("page") / "t.csv"
    size, noise = rng.normal(size=(2, 900)).round(2)
    town, is_missing = rng.choice([f"{MARKUP}{k}" for k in range(12)], 900), rng.random(900) < 0.3
    words = rng.choice(["the", "parcel", "was", "quite", "today", "again"], (900, 6))
    frame = pd.DataFrame({f"size{MARKUP}": size, "twice": 2 * size, "town": town, "fixed": 1})
    frame["note"] = [" ".join([*item, MARKUP]) for item in words]
    frame["weight"] = np.where(is_missing, np.nan, rng.normal(size=900))
    frame[f"y_big{MARKUP}"], frame["y_lost"] = size + noise > 0, is_missing
    frame.to_csv(path, index=False)
    data = granjax.read_dataset(path, "y_*")
    training, test = data.rows(slice(600)), data.rows(slice(600, None))
    model = granjax.PooledClassifier(n_members=2)
    model.fit(training.features, training.y, label_names=data.label_names)
    return model, test, sample_evaluation_data(model, test)


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, model, test):
        super().__init__()
        self.tags, self.text = [], ""
        result = granjax.assess(model, test.features, test.y)
        self.feed(render_classifier_page(model, result, "t.csv", "", test))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.text += text


def test_page_escapes_markup_and_lists_columns_and_pools(fitted):
    page = ParsedPage(*fitted[:2])
    assert "script" not in page.tags and f"y_big{MARKUP}" in page.text
    assert "unused: constant" in page.text and "features are in 1 pool." in page.text


def test_page_renders_without_network_or_pools(fitted, monkeypatch):
    model, test, _ = fitted
    pools, without_network = model.feature_pools_, {"network": None, "variables": None}
    unpooled = dataclasses.replace(pools, hierarchy=pools.hierarchy.first(0))
    monkeypatch.setattr(model, "feature_pools_", unpooled)
    assert granjax.plot_pools(model, ax=Figure().add_subplot()).texts[0].get_text().startswith("No")
    monkeypatch.setattr(model, "model_", dataclasses.replace(model.model_, **without_network))
    monkeypatch.setattr(model, "history_", History(np.zeros(0), 0))
    page = ParsedPage(model, test)
    assert "features are in" not in page.text and page.tags.count("img") == 2


def test_better_score_is_bold_and_ties_are_not():
    keys = "lrap", "micro_f1", "hamming_loss", "brier_score", "macro_f1", "roc_auc"
    model_scores, constant_scores = (
        dict(zip(keys, item, strict=True))
        for item in ([0.9, 0.1, 0.1, 0.9, 0.5001, np.nan], [0.5] * 6)
    )
    rows = build_score_rows(
        Assessment(model_scores, constant_scores, pd.DataFrame(), 1, {key: key for key in keys})
    )
    bold = [[index for index, cell in enumerate(row["cells"]) if cell[1]] for row in rows]
    assert bold == [[0], [1], [0], [1], [], []]


def test_label_cards_have_true_features_and_increasing_curve(fitted):
    big, lost = build_label_cards(fitted[0], fitted[2])
    assert {item["name"] for item in big["features"][:2]} == {f"size{MARKUP}", "twice"}
    assert big["curves"][1].points[0][1] < 0.2 and big["curves"][1].points[-1][1] > 0.8
    assert lost["features"][0]["name"] == "weight=?" and lost["features"][0]["value"] > 0


def test_bar_lengths_are_proportional_to_their_numbers(fitted):
    for card in build_label_cards(fitted[0], fitted[2]):
        sizes = np.abs([bar["value"] for bar in card["features"]])
        assert [bar["fraction"] for bar in card["features"]] == pytest.approx(sizes / sizes[0])


def test_two_classes_are_listed_once(fitted):
    test = fitted[1]
    test = dataclasses.replace(test, y=np.where(test.y[:, 1], "lost", "delivered"))
    model = granjax.PooledClassifier(max_parameters=300).fit(test.features, test.y)
    scores = ParsedPage(model, test).text.partition("The scores if")[0]
    assert "lost" in scores and "delivered" not in scores


def test_explained_rows_match_their_outcome_groups(fitted):
    explained, threshold = build_explained_rows(fitted[2]), fitted[0].threshold_
    actual = {
        outcome: {
            (row["probability"] >= threshold, row["label"] in row["true_labels"]) for row in rows
        }
        for outcome, rows in explained.items()
    }
    assert actual == {"Right": {(True, True)}, "Wrong": {(True, False)}, "Missed": {(False, True)}}


def test_marked_points_are_recall_and_precision_on_known_rows(rng):
    probabilities = rng.random(200)
    y_true = np.where(np.arange(200) < 50, np.nan, rng.random(200) < probabilities)
    (plot,) = build_precision_recall_plots(y_true, probabilities, probabilities > 0.6)
    known = y_true[50:], probabilities[50:] > 0.6
    assert plot.marker == pytest.approx((recall_score(*known), precision_score(*known)))
    assert len(plot.annotations) > 2
    for *point, text in plot.annotations:
        known = y_true[50:], probabilities[50:] >= float(text)
        assert point == pytest.approx([recall_score(*known), precision_score(*known)])


def test_calibration_plots_fraction_of_positives_per_bin():
    probabilities, y_true = (
        np.repeat([[0.25], [0.95]], 4, axis=1),
        np.array([[1, 0, 0, np.nan], [1, 1, 1, 0]]),
    )
    line = plot_calibration(y_true, probabilities, ax=Figure().add_subplot()).lines[1]
    np.testing.assert_allclose(line.get_xydata(), [[0.25, 1 / 3], [0.95, 0.75]])


def test_plot_pools_names_the_affected_labels(fitted):
    ax = granjax.plot_pools(fitted[0], ax=Figure().add_subplot())
    assert len(ax.patches) == 2
    assert ax.child_axes[0].get_yticklabels()[0].get_text().startswith("+y_big")


def test_heat_map_omits_character_ngrams(fitted):
    ax = granjax.plot_association(fitted[0], ax=Figure(figsize=(9, 9)).add_subplot())
    names = [name.get_text() for name in ax.get_yticklabels()]
    assert "twice" in names and not any(name.endswith("]") for name in names)


@pytest.mark.parametrize("inches", [4, 9])
def test_heat_map_tick_labels_do_not_overlap(fitted, inches):
    figure = Figure(figsize=(inches, inches), layout="constrained")
    ax = granjax.plot_association(fitted[0], ax=figure.add_subplot())
    figure.draw_without_rendering()
    for names in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [name.get_window_extent() for name in names]
        assert len(boxes) == 32 if inches == 9 else len(boxes) > 2
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
