"""Installing, and the files that users deploy with."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing

import pytest
import yaml
from tools.harness import ANY_PORTS
from tools.replay_dockerfile import copy_context
from tools.traffic import wait_for

import boxcar
from boxcar.cli import boxcar as command_group
from boxcar.client import control, wire
from boxcar.client.address import Address
from boxcar.server.ports import Ports
from tests.support.in_process import error_line, run
from tests.support.project import ROOT, replaced
from tests.support.scenes import IMAGE, assert_finds


def uv(*arguments, **options):
    subprocess.run([sys.executable, "-m", "uv", "-q", *map(str, arguments)], check=True, **options)


def environment_with(folder, *packages):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *packages)
    return folder / "bin"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_context(tmp_path_factory.mktemp("source"))


def assert_serves(command, model, environment, cwd):
    with subprocess.Popen(
        [*command, model, "--json", *ANY_PORTS], stdout=subprocess.PIPE, env=environment, cwd=cwd
    ) as served:
        try:
            url = json.loads(served.stdout.readline())["url"]
            assert_finds(boxcar.Client(url).detect(IMAGE))
            health = [command[0], "status", "--check", f"--url={url}"]
            assert subprocess.run(health, env=environment, capture_output=True).returncode == 0
        finally:
            served.terminate()


def test_a_wheel_serves_outside_the_checkout(triton, source, tiny_model, tmp_path):
    uv("build", "--out-dir", tmp_path, source)  # by way of the source archive
    (wheel,) = tmp_path.glob("*.whl")
    programs = environment_with(tmp_path / "venv", f"{wheel}[server]")
    assert list(tmp_path.glob("venv/lib/*/*/boxcar/gateway/page/static/photo.js"))
    assert_serves([programs / "boxcar", "serve"], tiny_model, os.environ, tmp_path)


def test_the_client_alone_from_a_git_url(source, server, photo, tiny_model, program, tmp_path):
    clone = shutil.copytree(source, tmp_path / "clone")
    git = [program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in ("init -q", "add -A", "commit -qm all"):
        subprocess.run([*git, *step.split()], check=True)
    programs = environment_with(tmp_path / "venv", f"boxcar @ git+file://{clone}")
    assert not [
        name for name in ("onnx", "PIL", "grpc") if list(tmp_path.glob(f"venv/lib/*/*/{name}"))
    ]

    def ran(*arguments):
        return subprocess.run(
            [programs / "boxcar", *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    assert "blue" in ran("detect", photo, "--url", server.url).stdout
    assert "detect" in ran("--help").stdout
    assert "blank model" in ran("probe", "--url", server.url, "--seconds=0.2", "--no-curl").stdout
    assert "'build' extra" in error_line(ran("build", tiny_model))
    assert "'gateway' extra" in error_line(ran("serve", tiny_model, "--gateway"))
    bench = ["bench", f"--url={server.url}", f"--images={photo}", "--seconds=0.1"]
    assert "Best" in ran(*bench, "--protocol=http", "--concurrency=2").stdout
    assert "'media' extra" in error_line(
        ran("detect", photo, "--url", server.url, "--annotate=out")
    )


def test_a_triton_without_boxcar_loads_a_copied_repository(triton, own_repository, tmp_path):
    programs = environment_with(
        tmp_path / "venv", "numpy<2", "opencv-python-headless", "pillow", "onnxruntime"
    )
    assert subprocess.run(
        [programs / "python", "-c", "import boxcar"], cwd=tmp_path, capture_output=True
    ).returncode
    ports = Ports(http=0, grpc=0, metrics=0).checked()
    command = [
        *triton.command(tmp_path),
        f"--model-repository={own_repository}",
        "--http-address=127.0.0.1",
    ]
    command += [f"--http-port={ports.http}", "--allow-grpc=false", "--allow-metrics=false"]
    environment = triton.environment() | {"PATH": f"{programs}:/usr/bin:/bin", "PYTHONPATH": ""}
    address = ports.address("http", ports.http)
    with subprocess.Popen(command, env=environment, cwd=tmp_path) as process:
        try:
            wait_for(lambda: process.poll() is not None or control.port_answers(address))
            with boxcar.Client(str(address)) as client:
                assert_finds(client.detect(IMAGE))
        finally:
            process.terminate()


def test_the_steps_unit_tests_pass_on_numpy_2(source, tmp_path):
    programs = environment_with(
        tmp_path / "venv", f"{source}[build]", "numpy>=2", "pytest", "hypothesis"
    )
    files = ["tests/unit/core", "tests/unit/vision", "tests/unit/steps"]
    command = [programs / "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_accepts_each_profile(profile, program):
    command = [program("docker-compose"), "--profile", profile, "config", "--format=json"]
    services = json.loads(
        subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    )["services"]
    assert set(services) == {profile, "redis"}
    service = services[profile]
    assert {port["host_ip"] for each in services.values() for port in each["ports"]} == {
        "127.0.0.1"
    }
    assert 5000 in [port["target"] for port in service["ports"]]
    assert service["environment"]["BOXCAR_REDIS"] == "redis://redis:6379"
    assert (ROOT / service["build"]["dockerfile"]).exists()
    assert ("deploy" in service) == (profile == "gpu")


def test_deployment_files_use_real_settings(server):
    serve = command_group.get_command(None, "serve")
    known = {parameter.envvar for parameter in serve.params} | {
        "BOXCAR_CACHE",
        "BOXCAR_MODELS",
        "BOXCAR_PUBLISH",
        "BOXCAR_PUBLISH_GATEWAY",
    }
    for name in ("Dockerfile", "Dockerfile.cpu", "docker-compose.yml", "deploy/kubernetes.yaml"):
        assert set(re.findall(r"BOXCAR_\w+", (ROOT / name).read_text())) <= known
    deployment, _, scaler = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    control.call(server.address, container["readinessProbe"]["httpGet"]["path"])
    assert (
        run(*container["livenessProbe"]["exec"]["command"][1:], "--url", server.url).returncode == 0
    )
    metric = scaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert f"{metric}{{".encode() in control.exchange(server.metrics_address, "/metrics")


@pytest.fixture
def proxy(server, program, tmp_path):
    """The shipped nginx configuration, with its limits made small."""
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    certificate += [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key.pem",
        "-out",
        "certificate.pem",
    ]
    subprocess.run(
        [program("openssl"), *certificate], cwd=tmp_path, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site = (ROOT / "deploy/nginx.conf").read_text()
    changes = {
        "127.0.0.1:8000": server.address.authority,
        "8443": f"127.0.0.1:{port}",
        "/etc/boxcar": str(tmp_path),
    }
    for old, new in (changes | {"100r/s": "1r/m", "burst=200": "burst=20"}).items():
        site = replaced(site, old, new)
    temporary = "".join(
        f"{kind}_temp_path {tmp_path};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} "
        f"http {{ access_log off; {temporary}\n{site} }}"
    )
    with subprocess.Popen(
        [program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    ) as nginx:
        address = Address("https", "127.0.0.1", port)
        wait_for(lambda: nginx.poll() is not None or control.port_answers(address))
        yield address
        nginx.terminate()


def test_the_proxy_bounds_who_how_much_and_how_often(proxy, photo, tmp_path, monkeypatch):
    key, trusted = {"Authorization": "Bearer REPLACE-WITH-A-KEY"}, tmp_path / "certificate.pem"
    with pytest.raises(boxcar.ServerError, match="TLS"):
        boxcar.Client(str(proxy), headers=key).detect(IMAGE)
    with pytest.raises(boxcar.ServerError, match="valid key"):
        boxcar.Client(str(proxy), ca_file=trusted).detect(IMAGE)
    assert_finds(boxcar.Client(str(proxy), headers=key, ca_file=trusted).detect(IMAGE))
    flags = [
        "--url",
        proxy,
        "--ca-file",
        trusted,
        "--header",
        f"Authorization: {key['Authorization']}",
    ]
    assert "blue" in run("detect", photo, *flags).stdout

    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    with closing(wire.HttpConnection(proxy)) as connection:
        for path in ("models/detect_detector/infer", "models/blank/infer", "repository/index"):
            assert connection.send(wire.http_request(proxy, f"/v2/{path}", b"", key)).status == 404
        statuses = [
            connection.send(wire.http_request(proxy, "/v2/health/ready", None, key)).status
            for _ in range(25)
        ]
        assert (statuses[0], statuses[-1]) == (200, 503)
        too_long = wire.http_request(
            proxy, "/v2/models/detect/infer", None, key | {"Content-Length": 10**8}
        )
        assert connection.send(too_long).status == 413
