import json
import shutil

import contract
import numpy as np

from boxcar.client import control
from boxcar.server.private import blank_models, private_triton

from tests.support.in_process import request


def test_the_stubs_behave_as_the_real_module_does(triton):
    def fill(copies, mirror):
        blank_models(copies, mirror)
        shutil.copyfile(contract.__file__, mirror.root / "blank/1/model.py")

    parameters = {"text": "é", "whole": 3, "fraction": 0.25, "truth": True}
    tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [1], "data": ["hello"]}
    with private_triton(triton, fill) as own:
        body = {"inputs": [tensor], "parameters": parameters}
        reply = control.call(own.http, "/v2/models/blank/infer", body)
    on_stubs = contract.observe(request(parameters, INPUT=np.array([b"hello"], object)))
    assert json.loads(reply["outputs"][0]["data"][0]) == on_stubs
