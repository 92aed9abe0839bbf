"""The content of each section of a classifier's page, as plain values of a bounded size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax.data.table import Table
from granjax.estimators.assessment import LOWER_IS_BETTER, Assessment
from granjax.estimators.explanations.reasons import format_table_cell
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.report.decisions import SparseOutcomes
from granjax.report.inline_plots import build_effect_plots, build_precision_recall_plots
from granjax.report.pools import find_character_ngrams, find_shared_pools
from granjax.report.style import get_pools_and_names

_MAX_COLUMNS, _MAX_CARDS, _MAX_POOLS = 500, 24, 60
_FEATURES_PER_CARD, _CURVES_PER_CARD, _ROWS_PER_OUTCOME = 8, 3, 3
_MAX_CURVE_ROWS, _MAX_CURVE_CELLS = 1024, 2**22
_MAX_TEXT_LENGTH = 300


class EvaluationData(NamedTuple):
    """A model, test rows that it was not fitted on, and its outcomes on them."""

    model: PooledClassifier
    table: Table
    outcomes: SparseOutcomes


def has_two_classes(model: PooledClassifier) -> bool:
    """Two classes are one yes/no decision, so a section about one would repeat the other's."""
    return not model.multilabel_ and len(model.label_names_) == 2


def find_redundant_class(model: PooledClassifier) -> str | None:
    """Returns the more frequent of two classes, which the page omits."""
    return model.label_names_[model.label_frequency_.argmax()] if has_two_classes(model) else None


def build_score_rows(result: Assessment) -> list[dict[str, Any]]:
    """Returns the model's and the constant's scores, and which is better after rounding."""
    rows = []
    for key, name in result.shown.items():
        pair = [round(scores[key], 3) for scores in (result.scores, result.constant)]
        advantage = (pair[0] - pair[1]) * (-1 if key in LOWER_IS_BETTER else 1)
        rows.append(
            {"name": name, "cells": list(zip(pair, (advantage > 0, advantage < 0), strict=True))}
        )
    return rows


def group_columns(model: PooledClassifier) -> list[dict[str, Any]]:
    """Groups the column names by the reason why they are unused, and then by type."""
    return [
        {
            "column_type": column_type,
            "reason": reason,
            "count": len(names),
            "names": names[:_MAX_COLUMNS].tolist(),
        }
        for (reason, column_type), names in model.columns_.groupby(["reason", "kind"])["name"]
    ]


def _build_bars(terms: list[tuple[str, float]]) -> list[dict[str, Any]]:
    max_size = max((abs(value) for _, value in terms), default=0) or 1
    return [
        {"name": name, "value": value, "fraction": abs(value) / max_size} for name, value in terms
    ]


def _build_numeric_effect_plots(
    model: PooledClassifier, table: Table, label: str, names: pd.Series
) -> list[Any]:
    columns = model.columns_
    numeric_columns = columns[columns["kind"].isin(["number", "date"])].drop(
        list(table.strings), errors="ignore"
    )
    indices_by_name = {name: index for index, name in numeric_columns["name"].items()}
    column_types = {
        indices_by_name[name]: numeric_columns["kind"][indices_by_name[name]]
        for name in names
        if name in indices_by_name
    }
    if not column_types:
        return []
    max_rows = min(_MAX_CURVE_ROWS, 1 + _MAX_CURVE_CELLS // len(columns))
    table = table.select_rows(slice(None, None, -(-table.row_count // max_rows)))
    contributions = model.explain(table, label).to_numpy()
    return build_effect_plots(table, column_types, contributions)[:_CURVES_PER_CARD]


def _subtract_missing_importance(importances: pd.DataFrame) -> pd.DataFrame:
    """A missing indicator has its own entry, so its variance is removed from its column's."""
    by_name = dict(zip(importances["name"], importances["importance"], strict=True))
    missing_importances = np.array([by_name.get(f"{name}=?", 0) for name in importances["name"]])
    return importances.assign(
        importance=(importances["importance"] ** 2 - missing_importances**2).clip(0) ** 0.5
    )


def build_label_cards(model: PooledClassifier, evaluation: EvaluationData) -> list[dict[str, Any]]:
    """Returns the most frequent labels' top features and plots; of two classes, the rarer's."""
    label_indices = np.argsort(-model.label_frequency_, stable=True)[:_MAX_CARDS]
    if has_two_classes(model):
        label_indices = label_indices[1:]
    labels, cards = [model.label_names_[index] for index in label_indices], []
    importances = (
        model.importances(labels, n=4 * _FEATURES_PER_CARD).dropna().query("kind != 'pool'")
    )
    for label, frequency in zip(labels, model.label_frequency_[label_indices], strict=True):
        top_features = _subtract_missing_importance(
            importances[importances["label"] == label]
        ).nlargest(_FEATURES_PER_CARD, "importance")
        curves = _build_numeric_effect_plots(model, evaluation.table, label, top_features["name"])
        if label in (names := evaluation.outcomes.names):
            cells = evaluation.outcomes.select_label(names.index(label))
            curves = build_precision_recall_plots(*cells) + curves
        top_features = top_features.sort_values("effect", key=abs, ascending=False, kind="stable")
        bars = _build_bars(list(zip(top_features["name"], top_features["effect"], strict=True)))
        cards.append({"label": label, "frequency": frequency, "features": bars, "curves": curves})
    return cards


def _select_typical_cells(mask: sp.csr_array, probabilities: sp.csr_array) -> list[tuple[int, int]]:
    """Selects cells of `mask` at evenly spaced ranks of probability, avoiding the extremes."""
    rows, labels = mask.nonzero()
    if not len(rows):
        return []
    order = np.argsort(-probabilities[rows, labels], stable=True)
    cell_count = min(_ROWS_PER_OUTCOME, len(rows))
    selected = order[(2 * np.arange(cell_count) + 1) * len(order) // (2 * cell_count)]
    return list(zip(rows[selected].tolist(), labels[selected].tolist(), strict=True))


def _explain_row(evaluation: EvaluationData, row: int, label: int) -> dict[str, Any]:
    model, table, outcomes = evaluation
    true_indices = (outcomes.y_true[[row]] > 0).nonzero()[1]
    (explanation,) = model.reasons(table.select_rows(np.array([row])), label).itertuples()
    text_indices = np.flatnonzero(model.columns_["kind"] == "text").tolist()
    text = " | ".join(
        filter(None, (format_table_cell(table, row, index, "text") for index in text_indices))
    )
    return {
        "label": explanation.label,
        "probability": explanation.probability,
        "text": text[:_MAX_TEXT_LENGTH] + "…" * (len(text) > _MAX_TEXT_LENGTH),
        "true_labels": [outcomes.names[index] for index in np.sort(true_indices)],
        "reasons": _build_bars(explanation.reasons),
    }


def build_explained_rows(evaluation: EvaluationData) -> dict[str, list[dict[str, Any]]]:
    """Explains a few true positives, false positives and false negatives."""
    outcomes, label_count = evaluation.outcomes, len(evaluation.model.label_names_)
    masks = {"Right": outcomes.find_true_positives(), "Wrong": outcomes.find_false_positives()}
    if evaluation.model.multilabel_:
        masks["Missed"] = outcomes.find_false_negatives()
    return {
        outcome: [
            _explain_row(evaluation, *cell)
            for cell in _select_typical_cells(mask[:, :label_count], outcomes.probabilities)
        ]
        for outcome, mask in masks.items()
    }


def _build_tree(indices: np.ndarray, layers: np.ndarray, build_leaf: Callable[[int], Any]) -> Any:
    """Returns a leaf, or the list of the two subtrees that were merged last."""
    for groups in layers[::-1, indices]:
        if (first := groups == groups[0]).sum() < len(indices):
            return [_build_tree(indices[half], layers, build_leaf) for half in (first, ~first)]
    return build_leaf(indices[0])


def build_pool_cards(model: PooledClassifier, of: str) -> dict[str, Any]:
    """Returns the pools of largest weight as trees, with the labels that each affects most.

    Pools with a character n-gram are omitted: they only join the fragments of one word.
    """
    pools, names = get_pools_and_names(model, of)
    groups = np.asarray(pools.hierarchy.groups)
    is_shown = np.bincount(groups) > 1
    if of == "features":
        is_shown[groups[find_character_ngrams(model)]] = False
    if not is_shown.any():
        return {"cards": []}
    frame, ranked_pools = find_shared_pools(model, of)
    ranked_pools = [indices for indices in ranked_pools if is_shown[groups[indices[0]]]]
    frame = frame[is_shown[groups[frame.index]]]
    max_weight = frame["weight"].abs().max() or 1

    def build_leaf(index: int) -> dict[str, Any]:
        weight = float(pools.weights[index])
        return {"name": names[index], "value": weight, "fraction": abs(weight) / max_weight}

    pool_count = np.searchsorted(np.cumsum(list(map(len, ranked_pools))), _MAX_COLUMNS, "right")
    cards = [
        {
            "tree": _build_tree(indices, np.asarray(pools.hierarchy.layers), build_leaf),
            "labels": {
                label: effect
                for label, effect in frame.loc[indices[0]].get("labels", {}).items()
                if label != find_redundant_class(model)
            },
        }
        for indices in ranked_pools[: min(int(pool_count), _MAX_POOLS)]
    ]
    return {
        "pool_count": len(ranked_pools),
        "pooled_count": len(frame),
        "total_count": len(names),
        "cards": cards,
    }
