"""The shipped nginx configuration, on a real nginx."""

from contextlib import contextmanager

from benchmarks.fixtures.harness import free_address

from tests.support.certificates import write_certificate
from tests.support.programs import nginx
from tests.support.project import ROOT, replaced


@contextmanager
def shipped_proxy(program, replicas, key, folder, changes):
    """Gives its HTTP address. Its certificate is `certificate.pem` in the folder."""
    write_certificate(program, folder)
    address = free_address("https")
    site = (ROOT / "deploy/nginx.conf").read_text()
    (line,) = [each for each in site.splitlines() if "127.0.0.1:8000" in each]
    filled_in = {
        "listen 8443": f"listen {address.authority}",
        line: "\n".join(line.replace("127.0.0.1:8000", each.authority) for each in replicas),
        "listen 8444": f"listen {free_address().authority}",
        "listen 8445": f"listen {free_address().authority}",
        "127.0.0.1:8001": free_address().authority,
        "127.0.0.1:5000": free_address().authority,
        "/etc/boxcar": str(folder),
        "/var/log/nginx": str(folder),
        "REPLACE-WITH-A-KEY": key,
    }
    for old, new in (filled_in | changes).items():
        site = replaced(site, old, new)
    with nginx(program, site, address, folder):
        yield address
