"""What the last step does with a request for a model that looks at the whole image."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from functools import partial

import triton_python_backend_utils as pb_utils

from boxcar.core.arrays import Outputs, Pixels
from boxcar.core.candidates import Candidates
from boxcar.core.contract import step_name
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.options import Options
from boxcar.core.whole_image import LINE_PARTS, PART_PLACES
from boxcar.steps.calls import Calls
from boxcar.steps.postprocess import Postprocess
from boxcar.steps.request_threads import RequestThreads
from boxcar.steps.requests import tensor
from boxcar.steps.text_reading import Place
from boxcar.steps.whole_image import WholeImageRow, parts_in

_STEP = "detector"


class _DetectorCalls(Calls):
    """Calls the ensemble's own middle step."""

    def _model_name(self, key: str) -> str:
        return step_name(self._name, key)


class WholeImageStep:
    """Answers at once, unless a reader has further parts of the image to read.

    The ensemble has run only the first part. The others are sent to the same model from a thread,
    as a pipeline's crops are.
    """

    def __init__(self, name: str, version: int, manifest: Manifest) -> None:
        self._row, self._has_parts = WholeImageRow(manifest), manifest.reads_in_parts
        models = replace(manifest, then_models={_STEP: manifest})
        self._calls = _DetectorCalls(name, version, models, lambda _key, _count: None)
        self._threads = RequestThreads(manifest.batching.max_queue)

    def answer(
        self,
        request: pb_utils.InferenceRequest,
        candidates: Candidates,
        finish: Callable[[Candidates, Postprocess], Outputs],
    ) -> Outputs | Future[Outputs]:
        """`finish` makes the reply from the candidates, with the function that it is given."""
        parts: list[Pixels] = []
        places = [Place()]
        if self._has_parts:
            parts, places = parts_in(*(tensor(request, n)[0] for n in (LINE_PARTS, PART_PLACES)))
        postprocess = partial(self._postprocess, parts[1:], places)
        if len(places) == 1:
            return finish(candidates, postprocess)
        # A copy, because the request's own memory is freed when `execute` returns.
        return self._threads.start(partial(finish, deepcopy(candidates), postprocess))

    def close(self) -> None:
        self._calls.close()
        self._threads.close()

    def _postprocess(
        self,
        further: Sequence[Pixels],
        places: Sequence[Place],
        first: Candidates,
        geometry: Geometry,
        options: Options,
    ) -> Outputs:
        found = [first, *self._calls(_STEP, further)] if further else [first]
        answers = [(each.rows, place) for each, place in zip(found, places, strict=True)]
        return self._row(answers, geometry, options)
