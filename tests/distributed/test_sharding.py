import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import granjax

WORKER = Path(__file__).with_name("worker.py")


def find_loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_processes(commands, environments, device_count):
    base = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    base |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    processes = [
        subprocess.Popen([sys.executable, *map(str, command)], env=base | environment)
        for command, environment in zip(commands, environments, strict=True)
    ]
    try:
        assert [process.wait(timeout=900) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def single_device_results():
    with jax.default_device(jax.devices("cpu")[0]):
        return runpy.run_path(WORKER)["compute_results"](np.arange, distributed=False)


@pytest.mark.parametrize(("host_count", "device_count"), [(1, 4), (2, 2)])
def test_distributed_results_match_single_device(
    host_count, device_count, single_device_results, tmp_path
):
    address, hosts = find_loopback_address(), range(host_count)
    commands = [[WORKER, tmp_path / f"{host}.npz", address, host_count, host] for host in hosts]
    run_processes(commands, [{}] * host_count, device_count)
    first, last = (np.load(tmp_path / f"{host}.npz") for host in (0, host_count - 1))
    for name, expected in single_device_results.items():
        np.testing.assert_array_equal(first[name], last[name], err_msg=name)
        tolerance = 0.03 if name.endswith("_score") else 2e-4
        np.testing.assert_allclose(first[name], expected, 1e-5, tolerance, err_msg=name)
    assert first["classifier_score"] > 0.85


def test_fit_command_reads_one_file_per_host(tagged, tmp_path):
    x, y = tagged
    frame = pd.DataFrame(np.hstack([x, y])).add_prefix("c")
    for host in range(2):
        frame[host::2].to_csv(tmp_path / f"part{host + 7}.csv", index=False)
    address = find_loopback_address()
    cluster = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "OMPI_MCA_orte_hnp_uri": "unused, as the address is given",
        "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_LOCAL_RANK": "0",
    }
    files = [f"--data={tmp_path}/part{{host}}.csv", f"--model={tmp_path}/m.npz"]
    command = ["-m", "granjax", "fit", "--distributed", "--labels=-4", "--max_epochs=10", *files]
    run_processes([command] * 2, [cluster | {"OMPI_COMM_WORLD_RANK": rank} for rank in "01"], 1)
    model = granjax.load(tmp_path / "m.npz")
    np.testing.assert_allclose(model.label_frequency_, y.mean(axis=0), rtol=1e-5)
    assert granjax.micro_f1(y, model.predict(x)) > 0.88
