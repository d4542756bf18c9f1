"""The files that users deploy with."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from boxcar.backends.gpus.gpu import NO_GPU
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
    service = builder = services[profile]
    if profile == "gpu":  # a GPU that is too old stops this one, which is never restarted
        builder = services.pop("gpu-check")
        assert service["depends_on"]["gpu-check"]["condition"] == "service_completed_successfully"
        assert (builder["restart"], builder["image"]) == ("no", service["image"])
        assert run(*builder["command"], env=os.environ | NO_GPU).returncode == 1
    assert set(services) == {profile, "redis"}
    assert {port["host_ip"] for each in services.values() for port in each["ports"]} == {
        "127.0.0.1"
    }
    assert 5000 in [port["target"] for port in service["ports"]]
    assert service["environment"]["BOXCAR_REDIS"] == "redis://redis:6379"
    assert (ROOT / builder["build"]["dockerfile"]).exists()
    assert ("deploy" in service) == (profile == "gpu")


@pytest.mark.parametrize(("shell", "model"), [({}, "file.onnx"), ({"BOXCAR_MODEL": "x"}, "x")])
def test_boxcar_env_is_heeded_unless_the_shell_says_otherwise(shell, model, program, tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    (tmp_path / "boxcar.env").write_text("BOXCAR_MODEL=file.onnx\nBOXCAR_REDIS=redis://mine\n")
    command = [program("docker-compose"), "--profile=gpu", "config", "--format=json"]
    done = subprocess.run(command, cwd=tmp_path, env=shell, capture_output=True, check=True)
    services = json.loads(done.stdout)["services"]
    given = services["gpu"]["environment"]
    assert (given["BOXCAR_MODEL"], given["BOXCAR_REDIS"]) == (model, "redis://mine")
    assert [port["published"] for port in services["redis"]["ports"]] == ["16379"]


def test_the_monitoring_profile_finds_its_files_and_the_server(program):
    profiles = ("--profile=cpu", "--profile=monitoring")
    command = [program("docker-compose"), *profiles, "config", "--format=json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    assert services["cpu"]["networks"]["default"]["aliases"] == ["boxcar"]
    for name, file in {"prometheus": "prometheus.yml", "grafana": "dashboards/boxcar.json"}.items():
        mount = services[name]["volumes"][0]
        assert Path(mount["source"], file).is_file()
        assert f"{mount['target']}/{file}" in json.dumps(services[name])


def test_the_gateways_set_has_real_settings_and_counts_itself():
    gateways, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes-gateways.yaml").read_text())
    (container,) = gateways["spec"]["template"]["spec"]["containers"]
    given = {each["name"]: each["value"] for each in container["env"]}
    command = command_group.get_command(None, *container["args"])
    assert given.keys() <= {parameter.envvar for parameter in command.params}
    assert given["BOXCAR_REPLICAS"] == str(gateways["spec"]["replicas"])


def test_the_gpu_image_keeps_nvidias_entry_point_and_composes_tag():
    dockerfile = (ROOT / "Dockerfile").read_text()
    entry_point = json.loads(re.search("^ENTRYPOINT (.+)", dockerfile, re.M)[1])
    assert entry_point == ["/opt/nvidia/nvidia_entrypoint.sh", "boxcar"]
    tag = re.search("TRITON_TAG=(.+)", dockerfile)[1]
    assert f"${{TRITON_TAG:-{tag}}}" in (ROOT / "docker-compose.yml").read_text()


def test_deployment_files_use_real_settings(server):
    serve = command_group.get_command(None, "serve")
    known = {parameter.envvar for parameter in serve.params} | {
        "BOXCAR_CACHE",
        "BOXCAR_MODELS",
        "BOXCAR_PUBLISH",
        "BOXCAR_PUBLISH_GATEWAY",
        "BOXCAR_REDIS_PORT",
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
