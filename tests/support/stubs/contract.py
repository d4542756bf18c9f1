"""Cases for the parts of triton_python_backend_utils that the steps use.

The tests import this over the stubs, and load it as a model in the real server.
"""

import json

import numpy as np
import triton_python_backend_utils as pb_utils


def _outcome(case):
    try:
        return case()
    except (pb_utils.TritonModelException, TypeError) as error:
        return type(error).__name__


def _tensor(values):
    array = pb_utils.Tensor("t", values).as_numpy()
    return [str(array.dtype), list(array.shape), repr(array.tolist())]


def _metric(kind, change):
    family = pb_utils.MetricFamily(name=f"contract_{int(kind)}", description="A case", kind=kind)
    metric = family.Metric(labels={"model": "m"})
    try:
        change(metric)
        return metric.value()
    finally:
        del metric


def observe(request):
    error = pb_utils.TritonError
    refused = pb_utils.InferenceResponse(output_tensors=[], error=error("no", error.INVALID_ARG))
    answered = pb_utils.InferenceResponse(output_tensors=[pb_utils.Tensor("a", np.zeros(1))])
    counter, gauge = pb_utils.MetricFamily.COUNTER, pb_utils.MetricFamily.GAUGE
    cases = {
        "parameters": lambda: json.loads(request.parameters()),
        "input": lambda: repr(pb_utils.get_input_tensor_by_name(request, "INPUT").as_numpy()),
        "input names": lambda: [tensor.name() for tensor in request.inputs()],
        "no such input": lambda: pb_utils.get_input_tensor_by_name(request, "other"),
        "floats": lambda: _tensor(np.ones((1, 2), np.float32)),
        "strided": lambda: _tensor(np.arange(6, dtype=np.int32).reshape(2, 3)[:, 1]),
        "empty": lambda: _tensor(np.zeros((0, 4), np.float32)),
        "bytes": lambda: _tensor(np.array([b"a\0", "é".encode()], object)),
        "no name": lambda: pb_utils.Tensor("", np.zeros(1)),
        "default code": lambda: error("x").code() == error.INTERNAL,
        "distinct codes": lambda: error.INVALID_ARG != error.UNAVAILABLE,
        "refused": lambda: [
            refused.has_error(),
            refused.error().message(),
            refused.output_tensors(),
        ],
        "answered": lambda: [answered.has_error(), [t.name() for t in answered.output_tensors()]],
        "counter": lambda: _metric(counter, lambda metric: metric.increment(2.5)),
        "gauge": lambda: _metric(gauge, lambda metric: metric.set(3)),
        "log": lambda: pb_utils.Logger.log_error("a case"),
    }
    return {name: _outcome(case) for name, case in cases.items()}


class TritonPythonModel:
    def execute(self, requests):
        observed = (np.array([json.dumps(observe(request))], object) for request in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT", each)]) for each in observed]
