"""The files that users deploy with."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from benchmarks.fixtures.harness import free_address

import boxcar
from boxcar.backends.gpus.gpu import NO_GPU
from boxcar.cli import boxcar as command_group
from boxcar.client import control

from tests.support.in_process import run
from tests.support.programs import listening
from tests.support.project import ROOT
from tests.support.scenes import IMAGE, assert_finds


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
    names = ("Dockerfile", "Dockerfile.cpu", "docker-compose.yml")
    for name in (*names, "deploy/kubernetes.yaml", "deploy/kserve.yaml"):
        assert set(re.findall(r"BOXCAR_\w+", (ROOT / name).read_text())) <= known
    deployment, _, scaler = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    control.call(server.address, container["readinessProbe"]["httpGet"]["path"])
    assert (
        run(*container["livenessProbe"]["exec"]["command"][1:], "--url", server.url).returncode == 0
    )
    metric = scaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert f"{metric}{{".encode() in control.exchange(server.metrics_address, "/metrics")


def bare_triton_command(folder, tritonserver):
    """The documented lines for a Triton of your own, and an environment with this script as it."""
    page = (ROOT / "docs/deployment.md").read_text()
    lines = re.search(r"^ulimit .*?(?=^```)", page, re.M | re.S)[0]
    (folder / "tritonserver").write_text(f"#!/bin/sh\n{tritonserver}\n")
    (folder / "tritonserver").chmod(0o755)
    command = ["bash", "-c", lines.replace("\ntritonserver ", "\nexec tritonserver ")]
    return command, os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_the_command_for_a_bare_triton_serves_on_the_oldest(triton, own_repository, tmp_path):
    own_repository.rename(tmp_path / "models")
    address = free_address()
    ports = f"--http-port={address.port} --allow-grpc=false --allow-metrics=false"
    script = f'PATH={os.defpath} exec {sys.executable} -m boxcar triton "$@" {ports}'
    command, environment = bare_triton_command(tmp_path, script)
    with (
        listening(command, address, env=environment, cwd=tmp_path),
        boxcar.Client(str(address)) as client,
    ):
        assert_finds(client.detect(IMAGE))


def test_the_command_for_a_bare_triton_lets_a_newer_one_take_the_largest_image(tmp_path):
    script = 'echo "$@"; echo "  --http-max-input-size <integer>" >&2'  # as its help has it
    command, environment = bare_triton_command(tmp_path, script)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    largest_in_base64 = 64 * 2**20 * 4 / 3
    assert int(re.search(r"--http-max-input-size=(\d+)", done.stdout)[1]) > largest_in_base64
