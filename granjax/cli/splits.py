"""The splits of the commands, which keep duplicates and groups on one side."""

from collections.abc import Iterator

from absl import flags

from granjax.data.dataset import Dataset
from granjax.data.files import prefix_errors_with_path
from granjax.evaluation.splits import stratified_folds, stratified_split


def split_dataset(
    flag_values: flags.FlagValues, dataset: Dataset, fold_count: int | None = None
) -> Iterator[tuple[Dataset, Dataset]]:
    """Returns the training and test rows of each fold, or of one 80/20 split."""
    with prefix_errors_with_path(flag_values.data):
        groups = dataset.find_groups()
        if fold_count:
            splits = stratified_folds(dataset.y, fold_count, flag_values.seed, groups=groups)
        else:
            splits = [stratified_split(dataset.y, seed=flag_values.seed, groups=groups)]
    return ((dataset.rows(training), dataset.rows(test)) for training, test in splits)
