"""Downloads, converts and verifies the suite's data sets, for use as `GRANJAX_DATA`.

In `--output_dir`, `sources/` caches the downloads, `suite/` gets the data sets whose checksum
matches, and `mismatched/` gets the others.
"""

import gzip
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from absl import app, flags

from experiments.suite_sources import SOURCES, get_split_paths
from granjax._utils.atomic_files import expand_path, stage_file, stage_files
from granjax.data.download import download_file

_BASE_URL = "https://raw.githubusercontent.com"
_RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results" / "accuracy"


def build_dataset(name: str, output_directory: Path) -> None:
    """Writes the data set to `suite/`. Raises `ValueError` unless its checksum matches."""
    source, cache_directory = SOURCES[name], output_directory / "sources"
    paths = [cache_directory / file for file in source.files]
    for file, path in zip(source.files, paths, strict=True):
        download_file(path.name, f"{_BASE_URL}/{file}", None, path)
    try:
        contents = [text.encode() for text in source.convert(*paths)]
    except ModuleNotFoundError as error:
        raise ValueError(f"the conversion requires `pip install {error.name}`") from error
    except Exception as error:  # the parsers' exceptions for malformed input have no common base
        raise ValueError(f"cannot convert {', '.join(map(str, paths))}: {error!r}") from error
    sha256 = hashlib.sha256(b"".join(contents)).hexdigest()
    directory = output_directory / ("suite" if sha256 == source.sha256 else "mismatched")
    directory.mkdir(exist_ok=True)
    with stage_files(get_split_paths(directory, name)) as staged_paths:
        for path, content in zip(staged_paths, contents, strict=True):
            path.write_bytes(gzip.compress(content, compresslevel=6, mtime=0))
    if sha256 != source.sha256:
        raise ValueError(
            f"checksum mismatch: SHA-256 is {sha256}, expected {source.sha256}; "
            f"the converted files are in {directory}"
        )


def _write_tuned_baseline_scores(path: Path) -> None:
    """Copies the recorded scores of the tuned baselines, which `experiments.accuracy` reads."""
    scores = {
        metric: pd.read_csv(_RESULTS_DIRECTORY / f"suite_{metric}.csv", index_col="dataset").loc[
            list(SOURCES), "best_tuned_baseline"
        ]
        for metric in ("ranking", "micro_f1", "macro_ap")
    }
    with stage_file(path) as staged_path:
        pd.DataFrame(scores).to_csv(staged_path, sep="\t", index_label="set")


def build_suite(names: Sequence[str], output_directory: Path) -> list[str]:
    """Builds each data set and prints its status. Returns the names of those that failed."""
    if unknown_names := [name for name in names if name not in SOURCES]:
        raise ValueError(f"unknown --datasets {unknown_names}; expected any of {list(SOURCES)}")
    scores_path = output_directory / "suite" / "peers.tsv"
    scores_path.parent.mkdir(parents=True, exist_ok=True)
    if not scores_path.exists():
        _write_tuned_baseline_scores(scores_path)
    failed_names = []
    for name in names:
        try:
            build_dataset(name, output_directory)
            print(f"{name}: checksum matches", flush=True)
        except ValueError as error:
            print(f"{name}: FAILED, {error}", flush=True)
            failed_names.append(name)
    return failed_names


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"unexpected argument {arguments[1]!r}")
    names, output_directory = flags.FLAGS.datasets, expand_path(flags.FLAGS.output_dir)
    try:
        failed_names = build_suite(names, output_directory)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if failed_names:
        sys.exit(
            f"error: {len(failed_names)} of {len(names)} data sets failed: {','.join(failed_names)}"
        )
    print(f"Set GRANJAX_DATA={output_directory.absolute()}")


if __name__ == "__main__":
    # Defined here, not at import, because the other binaries have flags with the same names.
    flags.DEFINE_string("output_dir", None, "the directory for GRANJAX_DATA", required=True)
    flags.DEFINE_list("datasets", list(SOURCES), "the data sets to download")
    app.run(main)
