"""The files that users deploy with."""

import json
import re
import subprocess

import pytest
import yaml

from boxcar.cli import boxcar as command_group
from boxcar.client import control

from tests.support.in_process import run
from tests.support.project import ROOT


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
