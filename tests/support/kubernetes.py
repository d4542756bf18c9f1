"""A real Kubernetes API server. It has no controllers and no nodes, so it runs nothing."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import yaml
from benchmarks.fixtures.harness import free_address
from benchmarks.fixtures.traffic import wait_for

from tests.support.images import completed
from tests.support.programs import listening
from tests.support.project import ROOT


def objects_in(name):
    """The objects of a file in deploy/, by kind."""
    return {each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy" / name).read_text())}


@contextmanager
def api_server(program, folder):
    """Yields a function that runs kubectl on it."""
    etcd, api, token = free_address(), free_address(), secrets.token_hex()
    store = [program("etcd"), f"--data-dir={folder}/etcd", "--unsafe-no-fsync"]
    store += [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
    store += [f"--listen-peer-urls={free_address()}"]
    (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
    completed(program("openssl"), "genrsa", "-out", folder / "key")
    settings = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": api.port,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "service-account-key-file": folder / "key",
        "service-account-signing-key-file": folder / "key",
        "service-account-issuer": "test",
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # a controller makes those
    }
    server = [program("kube-apiserver"), *(f"--{key}={value}" for key, value in settings.items())]
    client = [program("kubectl"), f"--server=https://{api.authority}", f"--token={token}"]
    client += [f"--certificate-authority={folder}/apiserver.crt", f"--cache-dir={folder}/cache"]

    def kubectl(*arguments, **options):
        return completed(*client, *arguments, env={}, **options)

    with ExitStack() as stack:
        log = {"stdout": stack.enter_context((folder / "log").open("w"))}
        stack.enter_context(listening(store, etcd, stderr=subprocess.STDOUT, **log))
        process = stack.enter_context(listening(server, api, stderr=subprocess.STDOUT, **log))
        stack.callback(process.kill)  # it takes long to stop by itself
        wait_for(lambda: kubectl("get", "--raw=/readyz", check=False).returncode == 0, 180)
        yield kubectl
