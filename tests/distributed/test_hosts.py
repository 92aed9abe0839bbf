"""Tests the collectives that precede a fit, with one thread simulating each host."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from granjax.data.containers import convert_frame
from granjax.distributed import collectives, host_files
from granjax.estimators.training_rows import prepare_training_rows


@pytest.fixture
def run_on_hosts(monkeypatch):
    """Runs `function(argument)` for each argument, on one simulated host each."""

    def run_in_threads(function, arguments):
        thread_state, host_count = threading.local(), len(arguments)
        messages, barrier = [b""] * host_count, threading.Barrier(host_count, timeout=60)

        def gather_messages(message):
            messages[thread_state.host] = message
            barrier.wait()
            received = messages[::-1]  # the order of hosts is not that of their numbers
            barrier.wait()
            return received

        def run_host(host):
            thread_state.host = host
            return function(arguments[host])

        monkeypatch.setattr(jax, "process_index", lambda: thread_state.host)
        monkeypatch.setattr(jax, "process_count", lambda: host_count)
        monkeypatch.setattr(collectives, "_all_gather_bytes", gather_messages)
        with ThreadPoolExecutor(host_count) as threads:
            return list(threads.map(run_host, range(host_count)))

    return run_in_threads


def assign_files(run_on_hosts, directory, disks):
    """`disks` are the numbers of the files that each host sees."""
    patterns = [f"{directory}/disk[{host}]/./part{{host}}.csv" for host in range(len(disks))]
    for host, numbers in enumerate(disks):
        (directory / f"disk[{host}]").mkdir()
        for number in [*numbers, "_notes"]:
            (directory / f"disk[{host}]" / f"part{number}.csv").touch()
    return [
        (path.rpartition("/")[2], is_first)
        for path, is_first in run_on_hosts(host_files.host_file, patterns)
    ]


@pytest.mark.parametrize("disks", [[[10], ["02"], [9]], [["02", 9, 10], ["02"], ["02", 9]]])
def test_each_host_is_assigned_a_visible_file(disks, run_on_hosts, tmp_path):
    expected = [("part10.csv", False), ("part02.csv", True), ("part9.csv", False)]
    assert assign_files(run_on_hosts, tmp_path, disks) == expected


def test_hosts_with_a_shared_disk_are_assigned_distinct_files(run_on_hosts, tmp_path):
    actual = assign_files(run_on_hosts, tmp_path, [[1, 2, 3]] * 3)
    assert sorted(actual) == [("part1.csv", True), ("part2.csv", False), ("part3.csv", False)]


@pytest.mark.parametrize(
    ("disks", "message"),
    [([[0, 1, 2]] * 2, "found 3"), ([[0], [0]], "found 1"), ([[0, 1], []], "not every host")],
)
def test_files_that_cannot_be_paired_with_hosts_are_rejected(
    disks, message, run_on_hosts, tmp_path
):
    with pytest.raises(ValueError, match=message):
        assign_files(run_on_hosts, tmp_path, disks)


def compute_groups(frame, distributed):
    table, y = convert_frame(frame.drop(columns="group")), sp.csr_array((len(frame), 1))
    groups = frame["group"] if frame["group"].any() else None
    with collectives.distributed_scope(distributed):
        return prepare_training_rows(table, y, None, None, groups, merge_duplicates=False).groups


@pytest.mark.parametrize("with_groups", [False, True])
def test_distributed_duplicates_and_groups_match_single_host(with_groups, run_on_hosts, rng):
    frame = pd.DataFrame(rng.normal(size=(500, 4))).add_prefix("x").mask(np.eye(500, 4) > 0)
    frame["kind"] = rng.choice(["a", "b", "c"], 500)
    frame = frame.iloc[rng.integers(0, 500, 600)]
    frame["group"] = np.where(
        with_groups & (rng.random(600) < 0.3), rng.integers(1, 90, 600), np.nan
    )
    host_groups = run_on_hosts(
        lambda shard: compute_groups(shard, True), [frame[:250], frame[250:]]
    )
    assert len(np.intersect1d(*host_groups)) > 50
    actual, expected = np.concatenate(host_groups), compute_groups(frame, False)
    assert pd.factorize(actual)[0].tolist() == pd.factorize(expected)[0].tolist()


def test_coincidentally_equal_rows_get_distinct_groups(run_on_hosts, rng):
    frame = pd.DataFrame(rng.integers(0, 2, (600, 8))).add_prefix("x").assign(group=np.nan)
    host_groups = run_on_hosts(
        lambda shard: compute_groups(shard, True), [frame[:250], frame[250:]]
    )
    assert len(set(np.concatenate(host_groups))) == 600
