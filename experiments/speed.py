"""Cold and warm times of each interface and its baselines, each in its own process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from experiments.runs import Run, get_device_kind, run_binary
from experiments.timed import summary
from experiments.timed.registry import BENCHMARKS, SIZES

_SIZE_NAMES = "small", "usual", "large"


def _build_environment() -> dict[str, str]:
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONWARNINGS": "ignore",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    if data := environment.get("GRANJAX_DATA"):
        environment["GRANJAX_DATA"] = os.path.abspath(data)
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    # Without bytecode, which pip writes at installation, every command would take seconds more.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def _list_measurements(
    run: Run, sizes: Sequence[str], skip: Sequence[str]
) -> list[tuple[str, str, int]]:
    if unknown := set(run.datasets) - set(BENCHMARKS):
        raise ValueError(f"{min(unknown)} is not one of {', '.join(BENCHMARKS)}")
    if run.quick:
        sizes = ["quick"] if get_device_kind() == "cpu" else ["quick", "accelerator"]
        skip = [*skip, "command"]
    measurements = [
        (case, implementation, int(n))
        for size in sizes
        for case in run.datasets
        for n in np.atleast_1d(SIZES[case].get(size, ()))
        for implementation in BENCHMARKS[case]
        # On one core, NumPy would take minutes for an accelerator's sizes.
        if implementation not in skip
        and not (size == "accelerator" and implementation.startswith("numpy"))
    ]
    if not measurements:
        raise ValueError(f"none of these cases has the size {' or '.join(sizes)}")
    return measurements


def _write_summaries(run: Run, times: pd.DataFrame) -> None:
    run.write_table("speedups", summary.compute_speedups(times))
    if len(scaling := summary.compute_scaling(times)):
        run.write_table("scaling", scaling)
    if len(headline := summary.compute_headlines(times)):
        run.write_table("headline", headline)
        run.write_figure("headline", summary.plot_ratios(headline))


def main(run: Run, sizes: Sequence[str] = ("usual",), skip: Sequence[str] = ()) -> None:
    """Runs the benchmarks. Failures are raised at the end, so that the others still run."""
    rows, failed_names = [], []
    with tempfile.TemporaryDirectory() as directory:

        def time_in_subprocess(case: str, implementation: str, n: int) -> dict[str, float]:
            command = [sys.executable, "-m", "experiments.timed", case, implementation, str(n)]
            output = subprocess.check_output(command, env=_build_environment(), cwd=directory)
            return json.loads(output.splitlines()[-1])

        for case, implementation, n in _list_measurements(run, sizes, skip):
            name = f"{case}, {implementation}, n = {n:,}"
            try:
                result = run.compute_step(
                    time_in_subprocess, case=case, implementation=implementation, n=n
                )
            except subprocess.CalledProcessError:
                failed_names.append(name)
                continue
            if result:
                rows.append({"case": case, "who": implementation, "n": n} | result)
                run.write_csv("times", pd.DataFrame(rows))
                print("{}: {cold:.3g} s cold, {warm:.3g} s warm".format(name, **result), flush=True)
    if rows:
        _write_summaries(run, pd.DataFrame(rows))
    if failed_names:
        raise ValueError(f"these failed: {'; '.join(failed_names)}")


if __name__ == "__main__":
    _sizes = flags.DEFINE_list("sizes", ["usual"], f"some of {', '.join(_SIZE_NAMES)}")
    _skip = flags.DEFINE_list("skip", [], "interfaces and baselines to skip")
    run_binary(
        "speed",
        lambda run: main(run, _sizes.value, _skip.value),
        list(BENCHMARKS),
        [case for case, sizes in SIZES.items() if "quick" in sizes],
        trials=1,
    )
