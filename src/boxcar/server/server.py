"""A repository being served."""

import base64
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from boxcar.client import rest
from boxcar.core.contract import BLANK, IMAGE
from boxcar.core.errors import ModelError, ServerError
from boxcar.repository.store import Repository
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.ports import Ports
from boxcar.server.process import TritonProcess


class Server:
    def __init__(
        self, installation: Installation, repository: Repository, ports: Ports, start_timeout: float
    ) -> None:
        self._installation = installation
        self._repository = repository
        self._ports = ports
        self._start_timeout = start_timeout
        self._triton: TritonProcess | None = None
        self.url = str(ports.address("http", ports.http))
        self.grpc_url = str(ports.address("grpc", ports.grpc))
        self.metrics_url = f"{ports.address('http', ports.metrics)}/metrics"
        self.models = list(repository.detectors())

    def start(self) -> None:
        detectors = self._repository.detectors()
        if not detectors:
            raise ModelError(f"{self._repository.root} holds no built detector.")
        scratch = Path(tempfile.mkdtemp(prefix="boxcar-serve-"))
        try:
            mirror = Mirror(self._repository, scratch / "models")
            mirror.add_others(list(detectors))
            for name, version in detectors.items():
                mirror.add_detector(name, version, {})
            self._triton = TritonProcess(self._installation, mirror.root, scratch, self._ports)
        except BaseException:
            shutil.rmtree(scratch)
            raise
        self._triton.wait_until_ready(self._start_timeout)
        image = base64.b64encode(cv2.imencode(".jpg", np.zeros((480, 640, 3), np.uint8))[1]).decode()
        for name in detectors:
            body = {"inputs": [{"name": IMAGE, "datatype": "BYTES", "shape": [1], "data": [image]}]}
            rest.call(self._triton.address, f"/v2/models/{name}/infer", body, 60)

    def stop(self) -> None:
        if self._triton:
            self._triton.stop()
