"""`granjax tune`."""

import pandas as pd
from absl import flags

from granjax.cli.labelled_rows import load_classifier, read_labelled_rows
from granjax.cli.options import define_shared_flags, define_text_encoder_flag
from granjax.cli.outputs import print_sanitized, validate_model_format, validate_outputs
from granjax.data.dataset import Dataset
from granjax.data.files import prefix_errors_with_path
from granjax.data.text import STANDARD_STREAM
from granjax.estimators.assessment import compute_outcomes
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.report.decisions import SparseOutcomes
from granjax.report.summary import describe_threshold
from granjax.serialization.files import save

_MAX_LISTED_LABELS, _MAX_NAME_LENGTH = 50, 40
_SCORE_HEADER = "".join(f"{name:>10}" for name in ("precision", "recall", "F1"))


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="model data", optional="labels id")
    define_text_encoder_flag(flag_values)
    for name, other in ("precision", "recall"), ("recall", "precision"):
        help_text = f"the {name} to hold on new rows, with the most {other}; by default the best F1"
        flags.DEFINE_float(f"min_{name}", None, help_text, flag_values=flag_values)
        flags.register_validator(
            f"min_{name}",
            lambda target: target is None or 0 < target < 1,
            "must be above 0 and below 1",
            flag_values=flag_values,
        )
    per_label_help = "give each label its own threshold, which meets the target by itself"
    flags.DEFINE_bool("per_label", False, per_label_help, flag_values=flag_values)
    output_help = "write the tuned model to this file (.npz); without it, only print the result"
    flags.DEFINE_string("output", None, output_help, flag_values=flag_values)


def _count_decisions(model: PooledClassifier, dataset: Dataset) -> pd.DataFrame:
    """Returns each label's counts over its known rows; of two classes, the second's."""
    outcomes = SparseOutcomes.from_known_rows(
        compute_outcomes(model, dataset.features, dataset.y, dataset.label_names)
    )
    counts = {
        "support": (outcomes.y_true > 0).sum(axis=0),
        "true_positives": outcomes.find_true_positives().sum(axis=0),
        "false_positives": outcomes.find_false_positives().sum(axis=0),
    }
    frame = pd.DataFrame(counts, outcomes.names)
    return frame if model.multilabel_ else frame[1:2]


def _format_scores(counts: pd.Series) -> str:
    """Returns the cells of precision, recall and F1."""
    true_positives, support = counts["true_positives"], counts["support"]
    predicted_count = true_positives + counts["false_positives"]
    return "".join(
        f"{true_positives / total:>10.3f}" if total else f"{'-':>10}"
        for total in (predicted_count, support, (predicted_count + support) / 2)
    )


def _print_labels(model: PooledClassifier, counts: pd.DataFrame) -> None:
    counts = counts[: len(model.label_names_)].assign(threshold=model.threshold_)
    listed = counts.nlargest(_MAX_LISTED_LABELS, "support")
    unreachable_labels = set(model.unreachable_labels_)
    width = min(max(map(len, [*listed.index, "label"])), _MAX_NAME_LENGTH)
    print(f"\n{'label':<{width}}{'rows':>8}{'threshold':>10}{_SCORE_HEADER}")
    for name, row in listed.iterrows():
        cells = f"{row['support']:>8,.0f}{row['threshold']:>10.3f}{_format_scores(row)}"
        note = "  cannot reach the target" * (name in unreachable_labels)
        print_sanitized(f"{name:<{width}.{width}}{cells}{note}")
    if omitted_count := len(counts) - len(listed):
        print(f"and {omitted_count:,} labels with fewer rows")


def main(flag_values: flags.FlagValues) -> None:
    if flag_values.output == STANDARD_STREAM:
        raise flags.Error("a model file is not text; name a file, as in --output=tuned.npz")
    validate_outputs(flag_values, "output", output=validate_model_format)
    model = load_classifier(flag_values.model, flag_values.text_encoder)
    dataset = read_labelled_rows(flag_values, model)
    with prefix_errors_with_path(flag_values.data):
        old_rule, old_counts = describe_threshold(model), _count_decisions(model, dataset)
        model.tune_threshold(
            dataset.features,
            dataset.y,
            min_precision=flag_values.min_precision,
            min_recall=flag_values.min_recall,
            per_label=flag_values.per_label,
            label_names=dataset.label_names,
        )
        counts = _count_decisions(model, dataset)
    if flag_values.output:
        save(model, flag_values.output)
    print(f"{flag_values.data}: {dataset.features.row_count:,} rows\n{'':<6}{_SCORE_HEADER}")
    print_sanitized(f"before{_format_scores(old_counts.sum())}  {old_rule}")
    print_sanitized(f"after {_format_scores(counts.sum())}  {describe_threshold(model)}")
    if flag_values.per_label and model.multilabel_:
        _print_labels(model, counts)
    if not flag_values.output:
        print("Nothing was saved; pass --output=tuned.npz to keep this threshold.")
