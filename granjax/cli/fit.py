"""`granjax fit`."""

from pathlib import Path

import jax
from absl import flags

from granjax.cli.classifier_flags import define_classifier_flags, describe_columns, fit_classifier
from granjax.cli.options import COLUMN_FLAGS, define_shared_flags, read_labelled_dataset
from granjax.cli.outputs import stage_outputs, validate_outputs
from granjax.cli.splits import split_dataset
from granjax.data.dataset import Dataset
from granjax.distributed.host_files import PLACEHOLDER, host_file
from granjax.estimators.assessment import assess
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.report.summary import describe_model
from granjax.serialization.files import save


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="data model", optional=f"{COLUMN_FLAGS} report")
    define_classifier_flags(flag_values)


def _initialize_cluster(flag_values: flags.FlagValues) -> bool:
    """Joins the cluster, and sets --data to this host's file. Returns whether this host saves."""
    if flag_values.report:
        raise flags.Error("--report needs all rows on one host")
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise flags.Error(
            f"{{host}} needs a cluster that JAX detects, such as Slurm or a TPU pod: {error}"
        ) from None
    path, is_first = host_file(flag_values.data)
    flag_values["data"].value = path
    return is_first


def _write_report(
    flag_values: flags.FlagValues, dataset: Dataset, model: PooledClassifier, path: Path
) -> None:
    from granjax.report.page import render_classifier_page, write_page

    # Scores on the model's own training rows would be optimistic.
    training, test = next(split_dataset(flag_values, dataset))
    evaluation_model = fit_classifier(flag_values, training)
    result = assess(evaluation_model, test.features, test.y, label_names=test.label_names)
    note = (
        "The saved model was fitted on all rows. The scores, calibration and explained rows are "
        f"from a second one, with the same settings, on {result.row_count:,} test rows."
    )
    write_page(
        render_classifier_page(model, result, flag_values.data, note, test, evaluation_model), path
    )


def main(flag_values: flags.FlagValues) -> None:
    should_save = (
        _initialize_cluster(flag_values)
        if flag_values.distributed and PLACEHOLDER in flag_values.data
        else True
    )
    validate_outputs(flag_values, "model", "report")
    dataset = read_labelled_dataset(flag_values.data, flag_values)
    model = fit_classifier(flag_values, dataset)
    if not should_save:
        return
    with stage_outputs(flag_values, "model", "report") as paths:
        save(model, paths["model"])
        if flag_values.report:
            _write_report(flag_values, dataset, model, paths["report"])
    print(f"{flag_values.model}: {describe_model(model)}\n{describe_columns(model, dataset)}")
