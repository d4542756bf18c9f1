"""The kinds of second stage that boxcar knows, beside detectors."""

from boxcar.families.second_stages.classify import Classifier
from boxcar.families.second_stages.kind import Kind
from boxcar.families.second_stages.read import Reader
from boxcar.families.second_stages.vectors import Embedding, Regression

_KINDS: tuple[type[Kind], ...] = (Classifier, Reader, Embedding, Regression)
KINDS = {kind.name: kind for kind in _KINDS}
