"""The one-line summary of a classifier, for the console and for the page."""

import numpy as np

from granjax.estimators.assessment import get_model_sizes
from granjax.estimators.pooled_classifier import PooledClassifier


def format_count(count: int, noun: str) -> str:
    plural = "classes" if noun == "class" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def get_label_noun(model: PooledClassifier) -> str:
    return "tag" if model.tags_ else "label" if model.multilabel_ else "class"


def describe_threshold(model: PooledClassifier) -> str:
    """Returns the decision rule in words."""
    if not model.multilabel_:
        if model.class_threshold_ is None:
            return "predicts the most probable"
        return f"threshold {model.class_threshold_:.3g} for {model.label_names_[1]!r}"
    low, high = (f"{bound(model.threshold_):.3g}" for bound in (np.min, np.max))
    rule = f"threshold {low}" if low == high else f"thresholds {low} to {high}"
    return f"{rule}, or else the top {get_label_noun(model)}" if model.at_least_one_ else rule


def describe_model(model: PooledClassifier, labels_per_row: dict[str, float] | None = None) -> str:
    """Returns the label count, the decision rule, the labels per row and the model's size.

    `labels_per_row` has the "predicted" and "actual" means on test rows. Without it, the line has
    the mean of the training rows.
    """
    noun = get_label_noun(model)
    structure = " in a label tree" if model.config_.label_tree else ""
    clauses = [format_count(len(model.label_names_), noun) + structure, describe_threshold(model)]
    if model.multilabel_ and labels_per_row:
        template = "{predicted:.2f} {noun}s per row predicted, {actual:.2f} actual"
        clauses.append(template.format(noun=noun, **labels_per_row))
    elif model.multilabel_:
        clauses.append(f"{model.label_frequency_.sum():.2f} {noun}s per training row")
    if model.config_.feature_layers or model.config_.label_layers:  # the user asked for pools
        template = (
            "{features:,} features pooled to {pooled_features:,}, {labels:,} labels pooled to "
            "{pooled_labels:,}"
        )
        clauses.append(template.format(**get_model_sizes(model)))
    return "; ".join([*clauses, format_count(model.n_parameters_, "parameter")])
