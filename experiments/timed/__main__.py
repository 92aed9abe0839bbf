"""Times one benchmark in this process, and prints the result as the last line, in JSON."""

import contextlib
import json
import resource
import sys
import tempfile
import time

import jax

from experiments.timed.registry import BENCHMARKS, GRANJAX_INTERFACES, Workload

# A slower workload is not repeated. granjax's limit is higher, because its first call compiles.
_MAX_REPEATED_SECONDS = {"granjax": 60, "baseline": 8}
_MIN_WARM_SECONDS, _MAX_WARM_RUNS = 0.5, 200


def _time_workload(workload: Workload) -> float:
    start = time.perf_counter()
    jax.block_until_ready(workload())
    return time.perf_counter() - start


def _get_peak_mib(rusage_target: int) -> int:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return round(resource.getrusage(rusage_target).ru_maxrss / unit)


def measure_benchmark(case: str, implementation: str, n: int) -> dict[str, float]:
    """Returns peak memory, and the seconds of the first (cold) and the best later (warm) call."""
    if implementation in ("function", "estimator"):
        jax.devices()
    imports_mib = _get_peak_mib(resource.RUSAGE_SELF)
    workload = BENCHMARKS[case][implementation](n)
    cold = _time_workload(workload)
    library = "granjax" if implementation in GRANJAX_INTERFACES else "baseline"
    warm = [cold if cold > _MAX_REPEATED_SECONDS[library] else _time_workload(workload)]
    while sum(warm) < _MIN_WARM_SECONDS and len(warm) < _MAX_WARM_RUNS:
        warm.append(_time_workload(workload))
    rusage_target = (
        resource.RUSAGE_CHILDREN
        if implementation in ("command", "imports")
        else resource.RUSAGE_SELF
    )
    return {
        "cold": cold,
        "warm": min(warm),
        "peak_mib": _get_peak_mib(rusage_target),
        "imports_mib": imports_mib,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as directory, contextlib.chdir(directory):
        try:
            result = measure_benchmark(sys.argv[1], sys.argv[2], int(sys.argv[3]))
        except ModuleNotFoundError as error:
            print(f"{sys.argv[2]} is skipped: {error}", file=sys.stderr)
            result = {}
    print(f"\n{json.dumps(result)}")
