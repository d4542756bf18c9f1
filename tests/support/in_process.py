"""A built detector's own entry files, run on the stubs with no server."""

import importlib.util
import subprocess
import sys

import numpy as np
import triton_python_backend_utils as pb_utils

import boxcar
from boxcar.build.inspection import inspect_model
from boxcar.build.settings import BuildSettings
from boxcar.core.contract import OWN_TENSORS
from boxcar.core.detections import detections_from
from boxcar.repository.store import Repository

from tests.support.forked import run_forked
from tests.support.scenes import NAMES


def load_step(root, model, version=1):
    spec = importlib.util.spec_from_file_location("model", root / model / str(version) / "model.py")
    module, path = importlib.util.module_from_spec(spec), list(sys.path)
    spec.loader.exec_module(module)
    sys.path[:] = path
    step = module.TritonPythonModel()
    place = {"model_repository": str(root / model), "model_version": str(version)}
    step.initialize(place | {"model_name": model, "model_instance_name": f"{model}_0_0"})
    return step


def request(parameters=None, **tensors):
    inputs = [pb_utils.Tensor(name, values) for name, values in tensors.items()]
    return pb_utils.InferenceRequest(
        model_name="", inputs=inputs, requested_output_names=[*OWN_TENSORS], parameters=parameters
    )


def execute(step, requests):
    """Each one's response, whether the step returns it or sends it later."""
    returned = zip(requests, step.execute(requests), strict=True)
    return [response or each.get_response_sender().sent.result(60) for each, response in returned]


def detect(root, image, name="detect", **parameters):
    tensors = {"image": np.array([[image]], object)}
    version = Repository(root).version_in_use(name)
    for step in ("preprocess", "detector", "postprocess"):
        model = load_step(root, f"{name}_{step}", version)
        (response,) = execute(model, [request(parameters, **tensors)])
        model.finalize()
        assert not response.has_error(), response.error().message()
        tensors |= {tensor.name(): tensor.as_numpy() for tensor in response.output_tensors()}
    return detections_from({key: batch[0] for key, batch in tensors.items()}, name)


def run(*arguments, python=sys.executable, **options):
    """The command line, as a user runs it. It gets a new interpreter if the options need one."""
    arguments, options = list(map(str, arguments)), {"timeout": 240} | options
    if python == sys.executable and options.keys() <= {"cwd", "timeout"}:
        done = run_forked(arguments, **options)
    else:
        command = [python, "-m", "boxcar", *arguments]
        done = subprocess.run(command, capture_output=True, **{"text": True} | options)
    assert "Traceback" not in str(done.stderr), done.stderr
    return done


def error_line(done, status=1):
    assert done.returncode == status, done.stderr
    (line,) = [line for line in done.stderr.splitlines() if line.lower().startswith("error")]
    assert done.stderr.rstrip().endswith(line)
    return line


def inspected(model, **settings):
    return inspect_model(model, BuildSettings.of(settings))


def built(model, **settings):
    names = model.with_name("names.txt")
    names.write_text("\n".join(NAMES))
    settings = {"labels": names, "backend": "onnxruntime", "device": "cpu"} | settings
    return built_into(model.with_name("repository"), model, **settings)


def built_into(root, model, **settings):
    """No photo shows a tiny model's squares, so one with no firm recipe is given its size."""
    try:
        return boxcar.build(model, root, **settings)
    except boxcar.ModelError as error:
        if "no firm recipe" not in str(error):
            raise
    found = inspected(model, **{k: v for k, v in settings.items() if k in ("contract", "family")})
    return boxcar.build(model, root, size=(found.width, found.height), **settings)
