"""The images, built on stand-in bases, and run as Compose's file and the Kubernetes files say."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from benchmarks.fixtures.traffic import wait_for

from tests.support.containers import Spec, started
from tests.support.gateways import write_video
from tests.support.images import PROGRAMS, Images, base_of, completed, copy_context
from tests.support.kubernetes import objects_in
from tests.support.project import ROOT, missing
from tests.support.scenes import IMAGE, write_calibration
from tests.support.tensorrt_libraries import write_empty_libraries

pytestmark = [pytest.mark.containers, pytest.mark.timeout(1200)]  # an image takes minutes to build

MAX_ADDED_BYTES = 1300 * 10**6
"""What Dockerfile.cpu may add to its base."""
FOUND = ["red", "blue"]


@pytest.fixture(scope="module")
def images(program, tmp_path_factory):
    if os.geteuid():
        missing("needs root, to build and run images")
    for name in PROGRAMS:
        program(name)
    images = Images(tmp_path_factory.mktemp("images"))
    try:
        images.add_base(base_of(ROOT / "Dockerfile.cpu"))
        yield images
    finally:
        images.buildah("rm", "--all")
        images.buildah("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def cpu_image(images):
    images.build("boxcar:cpu", ROOT / "Dockerfile.cpu")
    return "boxcar:cpu"


@pytest.fixture(scope="module")
def models(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shutil.copy(tiny_model, folder / "detector.onnx")
    (folder / "photo.png").write_bytes(IMAGE)
    write_video(folder / "scene.mp4")
    (folder / "streams.yaml").write_text("streams:\n  - {id: gate, source: scene.mp4}\n")
    write_calibration(folder / "calibration")
    completed("chmod", "-R", "a+rX", folder)
    return folder


@pytest.fixture(scope="module")
def compose(program, models, tmp_path_factory):
    """Compose's services, for a user who followed the docs."""
    folder = tmp_path_factory.mktemp("compose")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    (folder / "boxcar.env").write_text("BOXCAR_STREAMS=/models/streams.yaml\n")
    shell = {"BOXCAR_MODEL": "/models/detector.onnx", "BOXCAR_MODELS": str(models)}
    command = [program("docker-compose"), "--profile=cpu", "--profile=gpu", "config"]
    return json.loads(completed(*command, "--format=json", cwd=folder, env=shell).stdout)[
        "services"
    ]


def spec_of_service(service, volumes):
    """`volumes` is the folder that holds the named ones."""
    mounts = {True: {}, False: {}}
    for mount in service["volumes"]:  # a bound folder's path is absolute
        mounts[mount.get("read_only", False)][mount["target"]] = volumes / mount["source"]
    return Spec(
        service["image"],
        service["command"],
        service["environment"],
        service["user"],
        read_only=service.get("read_only", False),
        folders=mounts[False],
        read_only_folders=mounts[True],
        tmpfs=dict(each.split(":") for each in service.get("tmpfs", ())),
        shm_bytes=int(service["shm_size"]),
        stack_bytes=service["ulimits"]["stack"],
        local_names=tuple(service["depends_on"]),
    )


def spec_of_pod(image, pod, volumes, given):
    """`given` has what the cluster would mount read-only. The other volumes are empty folders."""
    (container,) = pod["containers"]
    security = pod.get("securityContext", {}) | container["securityContext"]
    paths = {mount["mountPath"] for mount in container["volumeMounts"]} - given.keys()
    folders = {path: volumes / Path(path).name for path in paths}
    for folder in folders.values():
        folder.mkdir()
        folder.chmod(0o777)
    return Spec(
        image,
        container.get("args"),
        {each["name"]: each["value"] for each in container["env"]},
        str(security["runAsUser"]),
        read_only=security.get("readOnlyRootFilesystem", False),
        folders=folders,
        read_only_folders=given,
    )


def with_variables(spec, **variables):
    return replace(spec, environment=spec.environment | variables)


def labels_from_triton(container, name="detect"):
    data = [base64.b64encode(IMAGE).decode()]
    body = json.dumps(
        {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": data}]}
    )
    answer = json.loads(container.curl(8000, f"/v2/models/{name}/infer", "--json", body).stdout)
    return next(each["data"] for each in answer["outputs"] if each["name"] == "labels")


def labels_from_gateway(container, photo):
    answer = json.loads(container.curl(5000, "/detect", f"-Fimage=@{photo}").stdout)
    return [each["label"] for each in answer]


def health_check(service):
    kind, *command = service["healthcheck"]["test"]
    assert kind == "CMD"
    return command


@contextmanager
def serving(images, spec, port=8000, path="/v2/health/ready"):
    with started(images, spec) as container:
        container.wait_until_ready(port, path)
        yield container


@pytest.fixture(scope="module")
def composed(images, cpu_image, compose, tmp_path_factory):
    """Compose's `cpu` service. The tests that share it leave it serving."""
    spec = spec_of_service(compose["cpu"], tmp_path_factory.mktemp("volumes"))
    with serving(images, spec, 5000, "/live") as container:
        yield container


def test_composes_service_answers_on_each_port_and_is_healthy(composed, compose, models):
    assert {port["target"] for port in compose["cpu"]["ports"]} == {5000, 8000, 8001, 8002}
    assert labels_from_triton(composed) == FOUND
    assert labels_from_gateway(composed, models / "photo.png") == FOUND
    assert "nv_inference_count" in composed.curl(8002, "/metrics").stdout
    over_grpc = ["boxcar", "detect", "/models/photo.png", "--url=grpc://127.0.0.2:8001"]
    assert "blue" in composed.execute(*over_grpc).stdout
    assert "detect" in composed.execute(*health_check(compose["cpu"])).stdout


def test_it_is_process_1_as_user_10001_on_a_read_only_root(composed):
    assert composed.execute("cat", "/proc/1/comm").stdout == "boxcar\n"
    assert {process.uids().effective for process in composed.processes()} == {10001}
    assert "Read-only" in composed.execute("touch", "/home/boxcar/file", check=False).stderr
    assert not re.search("Read-only|Permission denied|Traceback", composed.log())


def test_its_streams_reach_composes_redis(composed, program, tmp_path):
    server = composed.in_network(program("redis-server"), "--save", "", "--dir", tmp_path)
    keys = composed.in_network(program("redis-cli"), "keys", "boxcar:gate*")
    with subprocess.Popen(server, stdout=subprocess.DEVNULL) as redis:
        try:
            wait_for(lambda: completed(*keys, check=False).stdout.startswith("boxcar:gate"), 120)
        finally:
            redis.terminate()


def test_the_health_check_ignores_a_proxy_that_docker_passes_in(composed, compose):
    proxies = [f"{name}=http://127.0.0.1:9" for name in ("http_proxy", "HTTP_PROXY")]
    assert "detect" in composed.execute("env", *proxies, *health_check(compose["cpu"])).stdout


def test_the_health_check_finds_its_modules_compiled(composed, compose):
    """Its user cannot save them, so it would compile them again every 30 seconds."""
    log = composed.execute("env", "PYTHONVERBOSE=1", *health_check(compose["cpu"])).stderr
    assert re.search(r"^# code object from '.*/numpy/.*\.pyc'$", log, re.M)
    assert not re.findall(r"^# code object from (.*\.py)$", log, re.M)


def test_children_that_are_killed_come_back_and_leave_no_zombie(composed, compose, models):
    """Every orphan falls to process 1, and stays a zombie unless that waits for it."""
    first = composed.processes()[0]
    victims = [child for child in first.children() if "reaper" not in " ".join(child.cmdline())]
    victims += [each for each in composed.processes() if each.name() == "tritonserver"]
    assert len(victims) >= 3  # the ingress, the gateway and Triton
    for victim in victims:
        victim.kill()
    wait_for(lambda: not any(victim.is_running() for victim in victims))
    wait_for(
        lambda: not composed.execute(*health_check(compose["cpu"]), check=False).returncode, 300
    )
    composed.wait_until_ready(5000, "/detect", f"-Fimage=@{models}/photo.png")
    assert labels_from_gateway(composed, models / "photo.png") == FOUND

    def has_no_zombie():
        with suppress(psutil.NoSuchProcess):
            return psutil.STATUS_ZOMBIE not in [each.status() for each in composed.processes()]

    wait_for(has_no_zombie)


def test_sigterm_stops_it_and_the_next_serves_from_a_read_only_cache(
    images, cpu_image, compose, models, tmp_path
):
    service = compose["cpu"]
    spec = spec_of_service(service, tmp_path)
    grace = int(service["stop_grace_period"].removesuffix("s"))
    with serving(images, spec, 5000, "/live") as container:
        wait_for(lambda: "Serving" in container.log())
        assert container.stop(grace) == 0
        assert "Stopping" in container.log()
    frozen = replace(spec, folders={}, read_only_folders=spec.read_only_folders | spec.folders)
    with serving(images, frozen, 5000, "/live") as container:
        assert "already built" in container.log()
        assert labels_from_gateway(container, models / "photo.png") == FOUND


def test_sigterm_stops_it_in_the_middle_of_a_build(images, cpu_image, compose, tmp_path):
    """The kernel drops a signal to process 1 unless that handles it."""
    with started(images, spec_of_service(compose["cpu"], tmp_path)) as container:
        wait_for(lambda: "Building" in container.log(), 300)
        assert container.stop(45) == 0
        assert "Serving" not in container.log()


def test_any_user_can_run_it_with_dockers_small_shared_memory(images, cpu_image, models, tmp_path):
    """The user has no name, no home and no group 0. The image's own health check has the key."""
    variables = {"BOXCAR_MODEL": "/models/detector.onnx", "BOXCAR_INFERENCE_KEY": "secret"}
    spec = Spec(
        cpu_image, None, variables, "1000770000:1234", read_only_folders={"/models": models}
    )
    with serving(images, spec) as container:
        check = images.inspect(cpu_image)["Docker"]["config"]["Healthcheck"]["Test"]
        assert "detect" in container.execute(*check[1:]).stdout
        found = container.execute("boxcar", "detect", "/models/photo.png").stdout
        assert "blue" in found
        assert "--shm-size=1g" in container.execute("boxcar", "doctor", check=False).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"read_only": True}, "No usable temporary directory found in ['/tmp'"),
        ({"tmpfs": {"/cache": "ro"}}, "Read-only file system. Set BOXCAR_CACHE"),
    ],
)
def test_a_folder_that_it_must_write_to_is_named(images, cpu_image, models, change, message):
    spec = Spec(
        cpu_image, ["serve", "/models/detector.onnx"], read_only_folders={"/models": models}
    )
    with started(images, replace(spec, **change)) as container:
        assert container.wait() == 1
        assert message in container.log() and "Traceback" not in container.log()


def test_int8_plots_and_heic_work_without_the_files_that_were_removed(
    images, cpu_image, models, tmp_path
):
    spec = Spec(cpu_image, read_only=True, tmpfs={"/tmp": "mode=1777"})
    serve = ["serve", "/models/detector.onnx", "--precision=int8", "--backend=openvino"]
    serve += ["--calibration=/models/calibration"]
    spec = replace(spec, arguments=serve, read_only_folders={"/models": models})
    with serving(images, spec) as container:
        assert labels_from_triton(container) == FOUND
        script = (
            "import pillow_heif, PIL.Image, matplotlib.pyplot as plot\n"
            "pillow_heif.from_pillow(PIL.Image.open('/models/photo.png')).save('/tmp/a.heic')\n"
            "plot.title('a'); plot.savefig('/tmp/a.png')"
        )
        container.execute("python3", "-c", script)
        assert "blue" in container.execute("boxcar", "detect", "/tmp/a.heic").stdout


def test_the_kserve_runtime_serves_under_its_services_name(images, cpu_image, models, tmp_path):
    pod = objects_in("kserve.yaml")["ServingRuntime"]["spec"]
    (container,) = pod["containers"]
    spec = spec_of_pod(cpu_image, pod, tmp_path, {"/mnt/models": models})
    name = spec.environment["BOXCAR_NAME"].replace("{{.Name}}", "my-cars")
    probe = container["readinessProbe"]["httpGet"]
    with serving(images, with_variables(spec, BOXCAR_NAME=name), **probe) as running:
        assert labels_from_triton(running, "my-cars") == FOUND
        assert "my-cars" in running.execute(*container["livenessProbe"]["exec"]["command"]).stdout


def test_a_gateways_pod_takes_its_ordinal_and_starts_before_triton(
    images, cpu_image, models, tmp_path
):
    pod = objects_in("kubernetes-gateways.yaml")["StatefulSet"]["spec"]["template"]["spec"]
    spec = spec_of_pod(cpu_image, pod, tmp_path, {"/streams": models})
    spec = replace(spec, hostname="boxcar-gateway-1", local_names=("boxcar",))
    path = pod["containers"][0]["readinessProbe"]["httpGet"]["path"]
    with serving(images, spec, 5000, path) as container:
        assert "Replica 1 of 2" in container.log()
        assert container.stop(30) == 0


def assert_has_the_pinned_packages(images, image, root):
    """`root` is the folder that holds the image's Python."""
    name = images.buildah("from", "--pull-never", image).stdout.strip()
    mounted = Path(images.buildah("mount", name).stdout.strip())
    found = (mounted / root / "lib/python3.12/site-packages").glob("*.dist-info")
    installed = {re.sub("[_.]", "-", n.lower()): v for n, v in (p.stem.split("-") for p in found)}
    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)
    pinned = {name: version for name, version in installed.items() if name in dict(pins)}
    assert "numpy" in pinned and pinned.items() <= set(pins)


def test_the_cpu_image_has_the_pinned_packages(images, cpu_image):
    assert_has_the_pinned_packages(images, cpu_image, "usr/local")


def test_the_cpu_image_stays_small(images, cpu_image):
    base, whole = map(images.layer_sizes, (base_of(ROOT / "Dockerfile.cpu"), cpu_image))
    print(f"The base has {sum(base.values()):,} bytes, and the image {sum(whole.values()):,}.")
    assert 0 < sum(whole.values()) - sum(base.values()) < MAX_ADDED_BYTES


def changed_checkout(folder, dockerfile):
    copy_context(folder)
    with (folder / "src/boxcar/__init__.py").open("a") as file:
        file.write("print('changed')\n")
    return folder / shutil.copy(ROOT / dockerfile, folder)


def test_a_change_of_source_installs_no_package_again(images, cpu_image, tmp_path):
    images.build("changed", changed_checkout(tmp_path, "Dockerfile.cpu"))
    before, after = map(images.layer_sizes, (cpu_image, "changed"))
    assert sum(size for layer, size in after.items() if layer not in before) < 20 * 10**6
    with started(images, Spec("changed", ["--version"])) as container:
        assert container.wait() == 0 and "changed" in container.log()


TENSORRT = "11.4.0.106"
# What the Dockerfile relies on in NVIDIA's image, and a numpy of another version on PYTHONPATH.
GPU_BASE = f"""\
FROM {base_of(ROOT / "Dockerfile.cpu")}
COPY libraries /opt/tensorrt
COPY dali /opt/dali
COPY nvidia_entrypoint.sh /opt/nvidia/
RUN ln -s /usr/local/bin/python3 /usr/bin/python3 && chmod +x /opt/nvidia/*
ENV CUDA_VERSION=13.0.1 TRT_VERSION={TENSORRT} PYTHONPATH=/opt/dali LD_LIBRARY_PATH=/opt/tensorrt
"""


def write_other_numpy(folder):
    (folder / "numpy-1.26.4.dist-info").mkdir(parents=True)  # with this, pip would install none
    (folder / "numpy-1.26.4.dist-info/METADATA").write_text("Name: numpy\nVersion: 1.26.4\n")
    (folder / "numpy.py").write_text("__version__ = '2.3.0'\n")


@pytest.fixture(scope="module")
def gpu_image(images, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu-base")
    write_empty_libraries(program, TENSORRT, folder / "bindings", folder / "libraries")
    write_other_numpy(folder / "dali")
    (folder / "nvidia_entrypoint.sh").write_text('#!/bin/sh\necho entry point\nexec "$@"\n')
    (folder / "Dockerfile").write_text(GPU_BASE)
    images.build(base_of(ROOT / "Dockerfile"), folder / "Dockerfile")
    images.build("boxcar:gpu", ROOT / "Dockerfile")
    return "boxcar:gpu"


def test_the_gpu_image_has_the_pinned_packages_whatever_its_base_has(images, gpu_image):
    assert_has_the_pinned_packages(images, gpu_image, "opt/venv")


def test_without_a_gpu_composes_check_fails_behind_nvidias_entry_point(images, gpu_image, compose):
    check = compose["gpu-check"]
    with started(images, Spec(check["image"], check["command"])) as container:
        assert container.wait() == 1
        assert container.log().startswith("entry point") and "GPU" in container.log()
        assert "Traceback" not in container.log()


def test_the_gpu_image_builds_a_repository_for_tensorrt(images, gpu_image, models, tmp_path):
    build = ["build", "/models/detector.onnx", "--repository=/cache/built", "--backend=tensorrt"]
    mounts = {"folders": {"/cache": tmp_path / "cache"}, "read_only_folders": {"/models": models}}
    with started(images, Spec(gpu_image, build, **mounts)) as container:
        assert container.wait() == 0
    assert "tensorrt" in (tmp_path / "cache/built/detect_detector/config.pbtxt").read_text()


def test_the_gpu_images_build_fails_if_another_numpy_wins(images, gpu_image, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif sys.argv == ['-c']: sys.path.insert(0, '/opt/dali')\n"
    )
    hook = f"--volume={tmp_path}/sitecustomize.py:/usr/local/lib/python3.12/sitecustomize.py:ro"
    dockerfile = changed_checkout(tmp_path / "checkout", "Dockerfile")
    done = images.build("refused", dockerfile, hook, check=False)
    assert done.returncode and "imports numpy 2.3.0 from /opt/dali/numpy.py" in done.stderr
    assert "Collecting onnx" not in done.stdout  # the packages' layer was reused
