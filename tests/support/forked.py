"""The command line in a fork of a process that has its libraries loaded, which saves a second."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
# No library that starts a thread may be among these.
_FORKS.set_forkserver_preload(
    [f"boxcar.cli.{name}" for name in ("detect", "evaluate", "probe", "promote", "repository")]
    + ["boxcar.build.builder", "boxcar.server.api", "av", "tabulate"]
)


def run_forked(arguments, cwd=None, timeout=None):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        setting = (arguments, dict(os.environ), cwd or Path.cwd(), outputs)
        process = _FORKS.Process(target=_main, args=setting)
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        printed = (each.read_text() for each in outputs)
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _main(arguments, environment, cwd, outputs):
    from boxcar.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["boxcar", *arguments]
    main()
