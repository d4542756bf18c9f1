"""The kinds of second stage that boxcar knows, beside detectors."""

from boxcar.families.second_stages.classify import Classifier
from boxcar.families.second_stages.embed import Embedding
from boxcar.families.second_stages.kind import Kind
from boxcar.families.second_stages.read import Reader

KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (Classifier, Reader, Embedding)}
