"""`granjax complexity`."""

import json

import numpy as np
from absl import flags

from granjax._utils.arrays import is_sparse, to_dense
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax.cli.options import define_shared_flags, read_labelled_dataset
from granjax.data.files import prefix_errors_with_path
from granjax.discretization.complexity import generalization_complexity
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.estimators.labels.targets import read_targets


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="data", optional="labels drop kinds")
    help_text = "how a table that is not yet 0/1 becomes bits"
    flags.DEFINE_enum("method", "caim", ["caim", "elm"], help_text, flag_values=flag_values)
    flags.DEFINE_bool("json", False, "print the result as JSON", flag_values=flag_values)


def main(flag_values: flags.FlagValues) -> None:
    dataset = read_labelled_dataset(flag_values.data, flag_values)
    table = dataset.features
    row_count, column_count = table.values.shape
    with prefix_errors_with_path(flag_values.data):
        check_limit(row_count * column_count, MAX_DENSE_CELLS, "cells")
        cells = table.values.data if is_sparse(table.values) else table.values
        if not table.strings and np.isin(cells, (0, 1)).all():
            bits, coding = to_dense(table.values), "given"
        else:
            discretizer = CAIMDiscretizer() if flag_values.method == "caim" else ELMDiscretizer()
            discretizer.set_params(column_kinds=dataset.kinds)
            bits, coding = discretizer.fit_transform(table, dataset.y), flag_values.method.upper()
        targets = read_targets(dataset.y, row_count)
        bits = bits[targets.find_complete_rows()]
        complexity = float(generalization_complexity(bits, targets.compute_class_indices()))
    result = {"complexity": complexity, "rows": len(bits), "bits": bits.shape[1], "coding": coding}
    template = (
        "generalization complexity {complexity:.4f} ({rows:,} rows of {bits:,} {coding} bits)"
    )
    print(json.dumps(result) if flag_values.json else template.format(**result))
