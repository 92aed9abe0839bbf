"""What the binaries share: common flags, the record of versions, and resumable steps."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from absl import app, flags, logging
from matplotlib.figure import Figure

import granjax
from granjax._utils.atomic_files import stage_file
from granjax._utils.progress import track_progress
from granjax.cli.compile_cache import use_compile_cache

_SOURCE_DIRECTORIES = Path(granjax.__file__).parent, Path(__file__).parent
_SOURCE_SUFFIXES = ".py", ".pyi", ".jinja", ".csv"
_RECORDED_PACKAGES = (
    "granjax",
    "jax",
    "flax",
    "optax",
    "numpy",
    "scikit-learn",
    "xgboost",
    "xgboost-cpu",
    "lightgbm",
    "torch",
)


def _get_package_versions() -> dict[str, str]:
    # Of two installations of a package, the first on `sys.path` is the one imported.
    packages = reversed(list(importlib.metadata.distributions()))
    # An editable installation's metadata keeps the version that it was installed with.
    return {package.name: package.version for package in packages} | {
        "granjax": granjax.__version__
    }


def _compute_code_hash() -> str:
    """Hashes the source of granjax and the experiments, and Python's and all packages' versions."""
    file_hashes = {
        path.relative_to(directory.parent).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for directory in _SOURCE_DIRECTORIES
        for path in directory.rglob("*")
        if path.suffix in _SOURCE_SUFFIXES and path.is_file()
    }
    state = [file_hashes, platform.python_version(), _get_package_versions()]
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Run:
    """The flags of one run of a binary, and its output directory."""

    output_dir: Path
    datasets: Sequence[str] = ()
    seed: int = 0
    trials: int = 1
    quick: bool = False
    # Computed at the start, because the files may be edited while the imported code runs.
    code_hash: str = dataclasses.field(default_factory=_compute_code_hash, init=False)

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.trials)

    @functools.cached_property
    def _step_results(self) -> dict[str, Any]:
        path = self.output_dir / "steps.jsonl"
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        # A complete line ends in a tab; an interrupted write may have truncated the last one.
        return dict(json.loads(line) for line in lines if line.endswith("\t"))

    def compute_step(self, function: Callable[..., Any], **arguments: Any) -> Any:
        """Returns `function(**arguments)`, cached in `steps.jsonl` under this `code_hash`."""
        key = json.dumps([self.code_hash, function.__name__, arguments], sort_keys=True)
        if key not in self._step_results:
            self._step_results[key] = function(**arguments)
            with open(self.output_dir / "steps.jsonl", "a", encoding="utf-8") as file:
                file.write(f"\n{json.dumps([key, self._step_results[key]], default=float)}\t")
        return self._step_results[key]

    def compute_steps(
        self, function: Callable[..., Any], cases: Iterable[dict[str, Any]]
    ) -> pd.DataFrame:
        """Returns the arguments and results of each case as a row, or as several for a list."""
        cases, rows = list(cases), []
        description = function.__name__.strip("_")
        with track_progress(description, len(cases), verbose=True) as report_progress:
            for completed_count, case in enumerate(cases, 1):
                result = self.compute_step(function, **case)
                rows += [case | row for row in (result if isinstance(result, list) else [result])]
                report_progress(completed_count)
        return pd.DataFrame(rows)

    def write_csv(self, name: str, frame: pd.DataFrame) -> None:
        with stage_file(self.output_dir / f"{name}.csv") as path:
            frame.to_csv(path, index=False, float_format="%.5g")

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        """Writes `frame` as CSV, and prints it."""
        self.write_csv(name, frame)
        print(f"\n{name}\n{frame.to_string(index=False, float_format='{:.4g}'.format)}")

    def write_figure(self, name: str, figure: Figure) -> None:
        with stage_file(self.output_dir / f"{name}.png") as path:
            figure.savefig(path, dpi=110)


def _get_processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


@functools.cache
def get_device_kind() -> str:
    """Queries a subprocess, because a process that opens a TPU locks out all others."""
    script = "import jax; print(jax.devices()[0].device_kind)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]


def _write_run_record(run: Run) -> None:
    installed = _get_package_versions()
    flag_values = {flag.name: flag.value for flag in flags.FLAGS.get_flags_for_module(sys.argv[0])}
    flag_values |= dataclasses.asdict(run)
    del flag_values["output_dir"], flag_values["code_hash"]
    record = {
        "flags": flag_values,
        "python": platform.python_version(),
        "packages": {name: installed[name] for name in _RECORDED_PACKAGES if name in installed},
        "processor": f"{_get_processor_name()}, {os.cpu_count()} cores",
        "device": get_device_kind(),
    }
    (run.output_dir / "run.json").write_text(json.dumps(record, indent=1) + "\n")


def run_binary(
    name: str,
    main: Callable[[Run], None],
    datasets: Sequence[str],
    quick_datasets: Sequence[str],
    trials: int,
) -> None:
    """Parses the common flags and calls `main`.

    The flags are defined here, not at import, so that one process can import all binaries.
    """
    output_directory = flags.DEFINE_string(
        "output_dir", f"results/{name}", "for results; a run of the same code resumes here"
    )
    selected_datasets = flags.DEFINE_list("datasets", None, f"by default {','.join(datasets)}")
    seed = flags.DEFINE_integer("seed", 0, "the first trial's seed", 0)
    trial_count = flags.DEFINE_integer("trials", None, f"trials or folds, by default {trials}", 1)
    quick = flags.DEFINE_bool("quick", False, "a small run")
    flags.adopt_module_key_flags(sys.modules[__name__])

    def run_main(arguments: Sequence[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"unexpected argument {arguments[1]!r}")
        logging.set_verbosity(logging.WARNING)
        use_compile_cache()
        run = Run(
            Path(output_directory.value),
            list(selected_datasets.value or (quick_datasets if quick.value else datasets)),
            seed.value,
            trial_count.value or (min(trials, 2) if quick.value else trials),
            quick.value,
        )
        try:
            run.output_dir.mkdir(parents=True, exist_ok=True)
            _write_run_record(run)
            main(run)
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")

    app.run(run_main)
