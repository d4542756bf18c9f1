"""The Kubernetes files, on a real API server."""

import json

import pytest

from tests.support.kubernetes import api_server, objects_in

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def kubectl(program, tmp_path_factory):
    with api_server(program, tmp_path_factory.mktemp("kubernetes")) as run:
        levels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        run("label", "namespace", "default", *levels)
        yield run


def apply(kubectl, *objects, check=True):
    """Unknown fields are errors, and so are warnings, as of an API that is to be removed."""
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    strictly = ["--validate=strict", "--warnings-as-errors", "--output=json", "--filename=-"]
    return kubectl("apply", *strictly, input=listed, check=check)


def pod(name, spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("name", ["kubernetes.yaml", "kubernetes-gateways.yaml"])
def test_a_restricted_namespace_takes_the_file_and_its_service_finds_the_pods(kubectl, name):
    objects = objects_in(name)
    apply(kubectl, *objects.values())
    template = objects.get("Deployment", objects.get("StatefulSet"))["spec"]["template"]
    service = objects["Service"]["spec"]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    ports = {port["name"] for port in template["spec"]["containers"][0]["ports"]}
    assert {port["targetPort"] for port in service["ports"]} <= ports


@pytest.mark.parametrize(
    ("change", "message"),
    [({"imagePolicy": "Never"}, "unknown field"), ({"securityContext": {}}, "restricted")],
)
def test_the_server_refuses_a_faulty_file(kubectl, change, message):
    deployment = objects_in("kubernetes.yaml")["Deployment"]
    deployment["metadata"]["name"] = "faulty"
    deployment["spec"]["template"]["spec"]["containers"][0] |= change
    done = apply(kubectl, deployment, check=False)
    assert done.returncode and message in done.stderr


def test_an_update_needs_no_spare_gpu_and_waits_for_a_plan(kubectl):
    objects = objects_in("kubernetes.yaml")
    stored = json.loads(apply(kubectl, objects["Deployment"]).stdout)["spec"]  # with its defaults
    update = stored["strategy"]["rollingUpdate"]
    assert update["maxSurge"] == 0
    assert update["maxUnavailable"] < objects["HorizontalPodAutoscaler"]["spec"]["minReplicas"]
    probe = stored["template"]["spec"]["containers"][0]["startupProbe"]
    assert stored["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"]


def test_the_kserve_runtime_makes_a_valid_pod_for_its_service(kubectl):
    objects = objects_in("kserve.yaml")
    runtime = objects["ServingRuntime"]["spec"]
    apply(kubectl, pod("kserve", {key: runtime[key] for key in ("containers", "volumes")}))
    model = objects["InferenceService"]["spec"]["predictor"]["model"]
    assert model["runtime"] == objects["ServingRuntime"]["metadata"]["name"]
    assert model["modelFormat"]["name"] in [f["name"] for f in runtime["supportedModelFormats"]]
    assert model["protocolVersion"] in runtime["protocolVersions"]
