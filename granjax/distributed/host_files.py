"""Assigns one file of a sharded data set to each host."""

import glob
import os
import re
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from granjax.distributed.collectives import all_gather, distributed_scope

PLACEHOLDER = "{host}"


class HostFile(NamedTuple):
    path: str
    is_first: bool  # true on the one host that has the file with the lowest number


def _list_visible_numbers(pattern: str) -> list[str]:
    """Returns the digit strings that complete `pattern` to a path on this host."""
    segments = os.path.normpath(pattern).split(PLACEHOLDER)
    first, *rest = map(re.escape, segments)
    path_pattern = re.compile(first + "(?P<number>[0-9]+)" + "(?P=number)".join(rest))
    paths = glob.glob("*".join(map(glob.escape, segments)))
    return [match["number"] for path in paths if (match := path_pattern.fullmatch(path))]


def host_file(pattern: str) -> HostFile:
    """Assigns this host one of the files that match `pattern`.

    All hosts must call it. They agree on one file each, among those that each can see on a local
    or a shared disk. The files' numbers need not equal `jax.process_index()`.

    Args:
      pattern: a path in which `{host}` stands for any number, such as `part{host}.csv`.

    Returns:
      `(path, is_first)`: this host's file, and whether that has the lowest number.

    Raises:
      ValueError: if `pattern` lacks `{host}`, or files and hosts cannot be paired one to one.

    Examples:
      >>> import granjax, pathlib, tempfile
      >>> with tempfile.TemporaryDirectory() as directory:
      ...     pathlib.Path(directory, "part7.csv").touch()
      ...     path, is_first = granjax.host_file(directory + "/part{host}.csv")
      >>> pathlib.Path(path).name, is_first
      ('part7.csv', True)
    """
    if PLACEHOLDER not in pattern:
        raise ValueError(f"pattern {pattern!r} has no {PLACEHOLDER}")
    with distributed_scope(True):
        numbers_by_host = dict(all_gather((jax.process_index(), _list_visible_numbers(pattern))))
    numbers = sorted(
        set().union(*numbers_by_host.values()), key=lambda number: (int(number), number)
    )
    if len(numbers) != len(numbers_by_host):
        raise ValueError(
            f"{pattern} must match one file for each of {len(numbers_by_host)} hosts; "
            f"found {len(numbers)}"
        )
    is_visible = np.array(
        [np.isin(numbers, numbers_by_host[host]) for host in sorted(numbers_by_host)]
    )
    host_indices, file_indices = linear_sum_assignment(is_visible, maximize=True)
    if not is_visible[host_indices, file_indices].all():
        raise ValueError(f"{pattern}: not every host can see a file of its own")
    file_index = file_indices[jax.process_index()]
    return HostFile(pattern.replace(PLACEHOLDER, numbers[file_index]), bool(file_index == 0))
