import numpy as np
import pytest

from granjax.cli.main import main

TAG_WORDS = {"billing": "refund", "login": "password", "shipping": "parcel", "warranty": "repair"}


@pytest.fixture
def tickets(rng):
    """200 distinct texts, their `[200, 4]` labels, and the tag names. Each tag has its word."""
    y = rng.random((200, 4)) < 0.25
    y[np.arange(200), rng.integers(4, size=200)] = True
    fillers = ["please", "help", "today", "again", "order", "team", "still", "soon", "week"]
    words = np.array(list(TAG_WORDS.values()))
    texts = [" ".join(rng.permutation([*rng.choice(fillers, 7), *words[row]])) for row in y]
    return texts, y.astype(int), np.array(list(TAG_WORDS))


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`, and returns its output if it has the expected exit status."""
    monkeypatch.chdir(tmp_path)

    def run(command, expected_status=0):
        status, streams = main(command.split()), capsys.readouterr()
        assert status == expected_status, streams.err
        return streams

    return run
