"""Compiles the kernels and a classifier's fit for an H100, on a machine that needs no GPU.

It needs `jax[cuda13]` and `JAX_PLATFORMS=cpu`. Nothing runs on a GPU, whose autotuning would add
to these compile times.
"""

import contextlib
import functools
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jaxlib
import numpy as np
import pandas as pd
from jax.experimental import topologies
from jax.interpreters import mlir
from jaxlib.xla_client import CompileOptions, DeviceList
from sklearn.model_selection import KFold

import granjax
from experiments.runs import Run, run_binary
from experiments.synthetic import generate_factor_table

_KEY = np.zeros(2, np.uint32)
# Each kernel's function, and the shape and type of each argument.
_KERNELS: dict[str, tuple[Any, ...]] = {
    "covering_entropy": (granjax.covering_entropy, ((10**6, 200), "float32")),
    "build_hierarchy": (granjax.build_hierarchy, ((2048, 2048), "float32")),
    **{
        f"fit_elm_{kind}": (
            lambda x, kind=kind, count=count: granjax.fit_elm(_KEY, x, x, count, units=kind),
            ((2**21, 32), "float32"),
        )
        for kind, count in {"random": 256, "greedy": 128, "quantizer": 128}.items()
    },
    "caim_cuts": (
        functools.partial(granjax.caim_cuts, n_classes=3),
        ((10**6, 32), "float32"),
        ((10**6,), "int32"),
    ),
    "generalization_complexity": (
        granjax.generalization_complexity,
        ((200_000, 128), "uint8"),
        ((200_000,), "int32"),
    ),
}


@functools.cache
def _get_h100() -> Any:
    """Returns a device that can only compile, from a description that jaxlib has built in."""
    binary = Path(jaxlib.__file__).with_name("libjax_common.so").read_bytes()
    descriptions = re.findall(rb'gpu_device_info \{[^\0]*?device_description_str: "[^"]*"', binary)
    description = next(text for text in descriptions if b"H100 80GB HBM3" in text).decode()
    jax.devices()  # loads the CUDA plugin
    topology = topologies.get_topology_desc("", "cuda", target_config=description, topology="1x1x1")
    return topology.devices[0]


def _measure_compilation(compile_program: Callable[[], str]) -> dict[str, Any]:
    """`compile_program` returns the optimized HLO."""
    start = time.process_time()
    hlo = compile_program()
    return {
        "cpu_seconds": time.process_time() - start,
        "kernels": len(re.findall(r" (?:fusion|custom-call)\(", hlo)),
        "longest_loop": max(
            map(int, re.findall(r'known_trip_count":\{"n":"(\d+)', hlo)), default=0
        ),
        "radix_sorts": len(re.findall(r'custom_call_target="[^"]*(?:RadixSort|cub_sort)', hlo)),
    }


def _compile_kernel(name: str) -> dict[str, Any]:
    function, *arguments = _KERNELS[name]
    sharding = jax.NamedSharding(jax.sharding.Mesh([_get_h100()], "device"), jax.P())
    shapes = [jax.ShapeDtypeStruct(*argument, sharding=sharding) for argument in arguments]
    return _measure_compilation(lambda: str(jax.jit(function).lower(*shapes).compile().as_text()))


@contextlib.contextmanager
def _record_accelerator_programs() -> Iterator[list[str]]:
    """Takes the accelerator's code paths on the CPU, and yields the StableHLO that they compile."""
    programs: list[str] = []
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("granjax.") and "is_on_accelerator" in vars(module):
                stack.enter_context(mock.patch.object(module, "is_on_accelerator", lambda: True))
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(jax.config.update, "jax_dump_ir_to", "")
        jax.config.update("jax_dump_ir_to", directory)
        yield programs
        programs += [path.read_text() for path in Path(directory).glob("*_compile.mlir")]


def _compile_folds() -> Iterator[dict[str, Any]]:
    (x, y), device = generate_factor_table(20_001, 16, 26, rank=8), _get_h100()

    def compile_text(program: str) -> str:
        with mlir.make_ir_context():
            module = mlir.ir.Module.parse(program)
        executable = device.client.compile(module, DeviceList((device,)), CompileOptions())
        return executable.hlo_modules()[0].to_string()

    for fold, (training_rows, _) in enumerate(KFold(5).split(x), 1):
        model = granjax.PooledClassifier(max_epochs=2)
        with _record_accelerator_programs() as programs:
            model.fit(x[training_rows], y[training_rows])
        costs = [_measure_compilation(functools.partial(compile_text, text)) for text in programs]
        totals = {key: sum(cost[key] for cost in costs) for key in ("cpu_seconds", "kernels")}
        yield {"work": f"PooledClassifier.fit, fold {fold}", "programs": len(programs), **totals}


def main(run: Run) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    names = [name for name in run.datasets if name != "classifier"]
    rows = [{"work": name, "programs": 1, **_compile_kernel(name)} for name in names]
    rows += _compile_folds() if "classifier" in run.datasets else []
    run.write_table("programs", pd.DataFrame(rows))


if __name__ == "__main__":
    run_binary("gpu_compile", main, [*_KERNELS, "classifier"], ["covering_entropy"], trials=1)
