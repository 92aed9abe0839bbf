import os
from pathlib import Path

import pytest

from granjax._utils.atomic_files import stage_file, stage_files


def test_stage_file_keeps_file_private_during_and_after_write(tmp_path):
    path = tmp_path / "secret.csv"
    path.touch(0o600)
    with stage_file(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.parent.stat().st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_stage_file_rejects_read_only_file(tmp_path):
    (tmp_path / "read_only").touch(0o444)
    with pytest.raises(ValueError, match="read-only"), stage_file(tmp_path / "read_only"):
        pass


def test_stage_file_preserves_symlink(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with stage_file(tmp_path / "link") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"


def test_stage_file_appends_to_descriptor_through_symlink(tmp_path):
    (tmp_path / "log").write_text("old,")
    with open(tmp_path / "log", "a") as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        with stage_file(tmp_path / "stdout") as temporary_path:
            temporary_path.write_text("new")
    assert (tmp_path / "log").read_text() == "old,new"


def test_stage_files_rolls_back_after_failed_rename(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("first").write_text("old")
    with pytest.raises(OSError), stage_files(["first", "second", "third"]) as paths:
        for path in paths[:2]:
            path.write_text("new")
    assert os.listdir() == ["first"] and Path("first").read_text() == "old"
