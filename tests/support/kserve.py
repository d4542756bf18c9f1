"""KServe's messages, written and read without boxcar's own client."""

import base64
import json
from types import SimpleNamespace

import numpy as np
from google.protobuf import descriptor_pb2, json_format
from tritonclient.grpc import InferResult, service_pb2


def json_request(image):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1]}
    return json.dumps({"inputs": [tensor | {"data": [base64.b64encode(image).decode()]}]}).encode()


def json_detections(reply):
    outputs = {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply["outputs"]}
    return SimpleNamespace(**outputs)


def grpc_request(image, model="detect"):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1]}
    tensor["contents"] = {"bytes_contents": [image]}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[tensor])


def grpc_detections(reply):
    """Takes a `ModelInferResponse`, or its JSON form."""
    if isinstance(reply, dict):
        reply = json_format.ParseDict(reply, service_pb2.ModelInferResponse())
    output = InferResult(reply).as_numpy
    labels = [label.decode() for label in output("labels")]
    return SimpleNamespace(labels=labels, scores=output("scores"), boxes=output("boxes"))


def descriptor_set():
    """What `protoc --include_imports --descriptor_set_out` makes of Triton's service."""
    files = descriptor_pb2.FileDescriptorSet()
    for each in (*service_pb2.DESCRIPTOR.dependencies, service_pb2.DESCRIPTOR):
        each.CopyToProto(files.file.add())
    return files.SerializeToString()
