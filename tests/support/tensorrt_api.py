"""Runs the plan builder against TensorRT's real classes, with each native call checked, not made.

A call must name a real member, and give it a number of arguments that its signature allows. It
returns a stand-in for the class that the signature names. Prints the members that were used.
"""

import json
import re
import sys
from pathlib import Path

from boxcar.backends.tensorrt import builder as tensorrt_build

trt = tensorrt_build.import_tensorrt()
used = []
PLAIN_RESULTS = {
    "parse_from_file": True,
    "build_serialized_network": b"plan",
    "shape": (-1, 64, 64, 3),
    "name": "pixels",
}


def checked(function, arguments):
    """The name of the class that it returns."""
    for parameters, result in re.findall(
        r"^\s*(?:\d\. )?\w+\((.*)\) -> (.+)$", function.__doc__, re.M
    ):
        names = [name for name in re.findall(r"(?:^|, )(\w+): ", parameters) if name != "self"]
        if len(names) - parameters.count(" = ") <= len(arguments) <= len(names):
            return re.split(r"[.:]", result)[-1]
    raise TypeError(f"{arguments} do not fit {function.__doc__}")


class StandIn:
    def __init__(self, kind):
        self.__dict__["kind"] = kind

    def __getattr__(self, name):
        member = getattr(self.kind, name)
        used.append(name)
        if isinstance(member, property):
            return PLAIN_RESULTS[name]

        def call(*arguments):
            result = checked(member, arguments)
            return PLAIN_RESULTS.get(name) or StandIn(getattr(trt, result, None))

        return call

    def __setattr__(self, name, value):
        assert getattr(self.kind, name).fset


class Module:
    def __getattr__(self, name):
        real = getattr(trt, name)
        if name in ("Builder", "OnnxParser"):
            return lambda *arguments: checked(real.__init__, arguments) and StandIn(real)
        return (lambda *arguments: checked(real, arguments)) if name.startswith("init_") else real


tensorrt_build.build(Module(), Path("graph.onnx"), Path(sys.argv[1], "model.plan"), 8)
assert Path(sys.argv[1], "model.plan").read_bytes() == b"plan"
assert all(
    hasattr(trt.IProgressMonitor, name) for name in ("phase_start", "phase_finish", "step_complete")
)
assert "__str__" in vars(trt.ParserError) and trt.OnnxParser.get_error
print(json.dumps([*used, "get_error"]))
