"""The registry of benchmarks, and helpers for their inputs and subprocesses."""

import collections
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from granjax._utils.devices import is_on_accelerator

type Workload = Callable[[], Any]
# Takes the size `n`, prepares the input, and returns the workload to time.
type Benchmark = Callable[[int], Workload]
type Sizes = int | tuple[int, ...]

GRANJAX_INTERFACES = ("function", "estimator", "command")
BENCHMARKS: dict[str, dict[str, Benchmark]] = collections.defaultdict(dict)
SIZES: dict[str, dict[str, Sizes]] = {}


def register_case(name: str, **sizes: Sizes) -> Callable[[str], Callable[[Benchmark], Benchmark]]:
    """Registers a case, and returns a decorator factory for its implementations' benchmarks.

    `sizes` give `n`, which counts rows unless the case says otherwise: `small`, `usual` and
    `large`; `quick` for the quick run; and `accelerator`, which it adds on a GPU or TPU.
    """
    SIZES[name] = sizes
    return lambda implementation: (
        lambda benchmark: BENCHMARKS[name].setdefault(implementation, benchmark)
    )


def make_tenfold_sizes(usual: int) -> dict[str, int]:
    return {"small": usual // 10, "usual": usual, "large": usual * 10}


def load_or_fit(fit: Callable[[], Any]) -> Any:
    """Returns `fit()`, cached for the run's later processes in the parent directory."""
    path = Path("..", f"{fit.__name__}.pickle")
    if not path.exists():
        path.write_bytes(pickle.dumps(fit()))
        jax.clear_caches()
    return pickle.loads(path.read_bytes())


def generate_uniform(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).random((n, d), np.float32)


def write_table(x: np.ndarray, y: np.ndarray | None = None) -> str:
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    frame = frame if y is None else frame.join(pd.DataFrame(y).add_prefix("y"))
    frame.to_csv("table.csv", index=False)
    return "--data=table.csv"


def make_process_workload(*arguments: str) -> Workload:
    """Returns a workload that runs Python. Its first call has an empty compilation cache."""
    environment = os.environ | {"GRANJAX_CACHE": "cache"}
    return lambda: subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=environment
    )


def make_command_workload(*arguments: str) -> Workload:
    return make_process_workload("-m", "granjax", *arguments)


def to_function_input(x: np.ndarray) -> Any:
    """Returns the functions' fastest input type: NumPy on a CPU, and a JAX array elsewhere."""
    return jax.device_put(x) if is_on_accelerator() else x
