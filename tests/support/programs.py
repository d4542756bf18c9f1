"""Real programs that a test runs beside the server."""

import subprocess
from contextlib import contextmanager

from benchmarks.fixtures.traffic import wait_for

from boxcar.client import control


@contextmanager
def listening(command, address, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(lambda: process.poll() is not None or control.port_answers(address))
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


def nginx(program, site, address, folder):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {temporary}\n{site} }}"
    )
    return listening([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], address)
