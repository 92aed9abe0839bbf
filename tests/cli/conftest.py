import pytest

from granjax.cli.main import main


@pytest.fixture
def run_command(capsys):
    def run_and_capture(command):
        status = main(command.split())
        output = capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return run_and_capture
