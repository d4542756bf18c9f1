import numpy as np
import pytest

from boxcar.core.agreement import agreement
from boxcar.core.candidates import Candidates


def test_agreement():
    row = np.array([[0, 0, 10, 10, 0.8, 1]])
    box, nothing = Candidates(row), Candidates(row[:0])
    changes = ([0] * 6, [0, 0, -5, 0, 0, 0], [0, 0, 0, 0, -0.4, 0], [0, 0, 0, 0, 0, 1])
    found = [agreement([(box, Candidates(row + change))]) for change in changes]
    assert found == pytest.approx([1, 0.5, 0.5, 0])
    assert (agreement([(box, nothing)]), agreement([(box, box)], 0.9)) == (0, None)
