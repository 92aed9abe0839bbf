"""Public data sets by name: built in, in `GRANJAX_DATA` or the cache, or downloaded."""

import os
from pathlib import Path

import numpy as np

from granjax._utils.atomic_files import expand_path, get_cache_directory
from granjax.data.download import download_file
from granjax.data.sources import MULTILABEL, SOURCES
from granjax.data.table import Table, TableFile

# The digits that light each segment.
_SEGMENTS = {
    "top": "02356789",
    "upper_left": "045689",
    "upper_right": "01234789",
    "middle": "2345689",
    "lower_left": "0268",
    "lower_right": "013456789",
    "bottom": "0235689",
}


def load_digit_segments() -> TableFile:
    """Returns scikit-learn's digit images, labelled with their seven display segments."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    segment_labels = [
        np.isin(digits.target, list(map(int, digit_string))) for digit_string in _SEGMENTS.values()
    ]
    table = Table(
        np.column_stack([digits.data, *segment_labels]), [*digits.feature_names, *_SEGMENTS]
    )
    return TableFile(table, labels=list(_SEGMENTS))


def find_dataset_name(name: str) -> str | None:
    """Returns the key of `SOURCES` for `name`, ignoring case and PROBEN1's suffix "1"."""
    normalized = name.lower().replace("-", "_")
    return next(
        (known for known in SOURCES if known.lower() in (normalized, f"{normalized}1")), None
    )


def _get_relative_path(name: str) -> str:
    return f"multilabel/{name}.arff" if name in MULTILABEL else f"proben1/{name}.dt"


def find_stored_file(name: str) -> Path | None:
    """Returns a data set's path in `GRANJAX_DATA` or in the cache; None if it is in neither."""
    directories = filter(
        None, (os.environ.get("GRANJAX_DATA"), str(get_cache_directory() / "data"))
    )
    relative_path = _get_relative_path(name)
    paths = (
        expand_path(directory) / candidate
        for directory in directories
        for candidate in (relative_path, f"{relative_path}.gz")
    )
    return next((path for path in paths if path.is_file()), None)


def locate_dataset(name: str) -> Path:
    """Returns a data set's path, after downloading it if necessary."""
    if stored := find_stored_file(name):
        return stored
    target = get_cache_directory() / "data" / _get_relative_path(name)
    download_file(name, SOURCES[name].url, SOURCES[name].sha256, target)
    return target
