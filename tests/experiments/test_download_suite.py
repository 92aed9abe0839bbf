import functools
import gzip
import hashlib
import http.server
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from experiments import download_suite, suite
from experiments.suite_sources import SOURCES, get_split_paths

CONVERTED = b"a,class\n0.5,1\n" + b"a,class\n2,0\n"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Serves a source for "electricity" on loopback, and yields its path."""
    path = tmp_path / "server" / SOURCES["electricity"].files[0]
    path.parent.mkdir(parents=True)
    path.write_text("a,class\n0.50,1\n2.0,0\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(download_suite, "_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        source = SOURCES["electricity"]._replace(sha256=hashlib.sha256(CONVERTED).hexdigest())
        monkeypatch.setitem(SOURCES, "electricity", source)
        yield path
        server.shutdown()


@pytest.fixture(autouse=True)
def clear_dataset_cache():
    suite.load_dataset.cache_clear()
    yield
    suite.load_dataset.cache_clear()


def test_output_directory_serves_as_granjax_data(served_file, tmp_path, monkeypatch, capsys):
    assert download_suite.build_suite(["electricity"], tmp_path / "data") == []
    assert capsys.readouterr().out == "electricity: checksum matches\n"
    monkeypatch.setenv("GRANJAX_DATA", str(tmp_path / "data"))
    assert [data.x.tolist() for data in suite.load_dataset("electricity")] == [[[0.5]], [[2]]]
    scores = pd.read_csv(suite.get_directory() / "peers.tsv", sep="\t", index_col="set")
    assert list(scores.index) == list(SOURCES) and scores.notna().all(axis=None)


def test_download_is_cached(served_file, tmp_path):
    download_suite.build_suite(["electricity"], tmp_path)
    served_file.unlink()
    assert download_suite.build_suite(["electricity"], tmp_path) == []


def test_mismatched_files_are_not_written_to_suite(served_file, tmp_path, capsys):
    served_file.write_text("a,class\n0.6,1\n2.0,0\n")
    assert download_suite.build_suite(["electricity"], tmp_path) == ["electricity"]
    assert "FAILED, checksum mismatch" in capsys.readouterr().out
    assert {path.parent.name for path in tmp_path.glob("*/electricity-*")} == {"mismatched"}


def test_download_error_names_url_and_target_and_others_continue(served_file, tmp_path, capsys):
    assert download_suite.build_suite(["netflix", "electricity"], tmp_path) == ["netflix"]
    pattern = r"404.*save http\S+netflix_titles.csv as .*netflix_titles.csv\nelectricity: checksum"
    assert re.search(pattern, capsys.readouterr().out)


def test_malformed_source_error_names_cached_file(served_file, tmp_path, capsys):
    served_file.write_text("")
    assert download_suite.build_suite(["electricity"], tmp_path) == ["electricity"]
    assert re.search(r"cannot convert .*elec.csv: EmptyDataError", capsys.readouterr().out)


def test_missing_package_error_names_package(served_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(
        SOURCES, "tox21", SOURCES["tox21"]._replace(files=SOURCES["electricity"].files)
    )
    monkeypatch.setitem(sys.modules, "rdkit", None)
    assert download_suite.build_suite(["tox21"], tmp_path) == ["tox21"]
    assert "pip install rdkit" in capsys.readouterr().out


def test_unknown_dataset_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="unknown --datasets.*'missing'"):
        download_suite.build_suite(["missing"], tmp_path)


def test_binary_exits_with_error_for_mismatched_cached_source(tmp_path):
    path = tmp_path / "sources" / SOURCES["electricity"].files[0]
    path.parent.mkdir(parents=True)
    path.write_text("a,class\n1,1\n2,0\n")
    command = [sys.executable, "-m", "experiments.download_suite", "--datasets=electricity"]
    result = subprocess.run(
        [*command, f"--output_dir={tmp_path}"],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert result.returncode == 1 and "1 of 1 data sets failed: electricity" in result.stderr


@pytest.mark.parametrize("has_suite_directory", [False, True])
def test_missing_dataset_error_names_binary(has_suite_directory, tmp_path, monkeypatch):
    if has_suite_directory:
        (tmp_path / "suite").mkdir()
    monkeypatch.setenv("GRANJAX_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="python -m experiments.download_suite"):
        suite.load_dataset("adult")


def test_every_dataset_is_pinned_by_full_commit_hash():
    assert list(SOURCES) == list(suite.CATEGORIES)
    files = [file for source in SOURCES.values() for file in source.files]
    assert all(re.fullmatch("[0-9a-f]{40}", file.split("/")[2]) for file in files)


@pytest.mark.parametrize("name", SOURCES)
def test_checksum_matches_files_in_granjax_data(name):
    paths = get_split_paths(Path(os.environ.get("GRANJAX_DATA", "."), "suite"), name)
    if not paths[0].exists():
        pytest.skip(f"GRANJAX_DATA has no {paths[0].name}")
    content = b"".join(gzip.decompress(path.read_bytes()) for path in paths)
    assert hashlib.sha256(content).hexdigest() == SOURCES[name].sha256
