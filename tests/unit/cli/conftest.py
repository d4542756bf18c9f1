import logging
import signal
import sys

import pytest

from boxcar import cli


@pytest.fixture
def main(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process. Gives its exit code and what it wrote to stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["boxcar"])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    log = logging.getLogger("boxcar")
    for name, value in {"handlers": [], "propagate": log.propagate, "level": log.level}.items():
        monkeypatch.setattr(log, name, value)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            cli.main(*arguments)
        return ended.value.code, capsys.readouterr().err

    return run
