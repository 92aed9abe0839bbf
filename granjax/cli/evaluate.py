"""`granjax evaluate`."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from granjax.cli.classifier_flags import define_classifier_flags, describe_columns, fit_classifier
from granjax.cli.labelled_rows import load_classifier, read_labelled_rows, validate_no_fit_flags
from granjax.cli.options import COLUMN_FLAGS, define_shared_flags, read_labelled_dataset
from granjax.cli.outputs import validate_outputs
from granjax.cli.splits import split_dataset
from granjax.data.dataset import Dataset
from granjax.data.files import DIGITS, prefix_errors_with_path
from granjax.estimators.assessment import Assessment, assess, average_assessments, get_model_sizes
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.report.summary import describe_model


class _Evaluation(NamedTuple):
    model: PooledClassifier
    result: Assessment
    test: Dataset
    column_summary: str


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, optional=f"data {COLUMN_FLAGS} report")
    flag_values.set_default("data", DIGITS)
    model_help = "score this saved model on all rows of --data, and fit nothing"
    flags.DEFINE_string("model", None, model_help, flag_values=flag_values)
    flags.DEFINE_string(
        "test", None, "score on this file, not on a fifth of --data", flag_values=flag_values
    )
    flags.DEFINE_integer(
        "folds", None, "cross-validate over this many folds", 2, flag_values=flag_values
    )
    flags.DEFINE_bool("json", False, "print the results as JSON", flag_values=flag_values)
    flags.mark_flags_as_mutual_exclusive(["test", "folds"], flag_values=flag_values)
    define_classifier_flags(flag_values)


def _read_splits(flag_values: flags.FlagValues) -> Iterator[tuple[Dataset, Dataset]]:
    dataset = read_labelled_dataset(flag_values.data, flag_values)
    if flag_values.test:
        return iter([(dataset, read_labelled_dataset(flag_values.test, flag_values, like=dataset))])
    return split_dataset(flag_values, dataset, flag_values.folds)


def _replace_nan_with_none(scores: dict[str, float]) -> dict[str, float | None]:
    return {key: None if math.isnan(score) else score for key, score in scores.items()}


def _assess_model(
    flag_values: flags.FlagValues, model: PooledClassifier, test: Dataset
) -> Assessment:
    with prefix_errors_with_path(flag_values.test or flag_values.data):
        return assess(model, test.features, test.y, label_names=test.label_names)


def _evaluate_saved_model(flag_values: flags.FlagValues) -> _Evaluation:
    if not flag_values["data"].present:
        raise flags.Error("--model needs --data, a file of labelled rows")
    validate_no_fit_flags(flag_values, "report json")
    model = load_classifier(flag_values.model, flag_values.text_encoder)
    test = read_labelled_rows(flag_values, model)
    return _Evaluation(
        model, _assess_model(flag_values, model, test), test, model.describe_columns()
    )


def _evaluate_new_models(flag_values: flags.FlagValues) -> _Evaluation:
    """Returns the mean scores over the splits, with the last split's model and rows."""
    assessments = []
    for training, test in _read_splits(flag_values):
        model = fit_classifier(flag_values, training)
        assessments.append(_assess_model(flag_values, model, test))
    result = average_assessments(assessments)
    return _Evaluation(model, result, test, describe_columns(model, training))


def _describe_rows(flag_values: flags.FlagValues, row_count: int) -> str:
    description = f"{row_count:,} test rows"
    if flag_values.model:
        description += f" for the saved model {Path(flag_values.model).name}"
    if flag_values.folds:
        description += f" in {flag_values.folds} folds; the model shown is the last fold's"
    if flag_values.weights:
        description += "; weights count in fitting, not in the scores"
    return description


def _print_json(source: str, model: PooledClassifier, result: Assessment) -> None:
    threshold = model.threshold_ if model.multilabel_ else model.class_threshold_
    summary = {
        "data": source,
        "test_rows": result.row_count,
        "scores": _replace_nan_with_none(result.scores),
        "constant": _replace_nan_with_none(result.constant),
        "threshold": None if threshold is None else np.asarray(threshold).tolist(),
        "labels_per_row": result.labels_per_row,
        **get_model_sizes(model),
    }
    print(json.dumps(summary, indent=2))


def main(flag_values: flags.FlagValues) -> None:
    validate_outputs(flag_values, "report")
    evaluate = _evaluate_saved_model if flag_values.model else _evaluate_new_models
    model, result, test, column_summary = evaluate(flag_values)
    row_summary = _describe_rows(flag_values, result.row_count)
    if flag_values.report:
        from granjax.report.page import render_classifier_page, write_page

        page = render_classifier_page(
            model, result, flag_values.data, f"Scores on {row_summary}.", test
        )
        write_page(page, flag_values.report)
    if flag_values.json:
        print(column_summary, file=sys.stderr)
        _print_json(flag_values.data, model, result)
        return
    print(f"{flag_values.data}: {row_summary}")
    print(f"{column_summary}\n{describe_model(model, result.labels_per_row)}\n")
    width = max(map(len, result.shown.values()))
    print(f"{'':<{width}}{'granjax':>8}{'constant':>10}")
    for key, name in result.shown.items():
        print(f"{name:<{width}}{result.scores[key]:>8.3f}{result.constant[key]:>10.3f}")
