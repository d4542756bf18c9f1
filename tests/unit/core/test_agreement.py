import numpy as np
import pytest

from boxcar.core.agreement import agreement


def test_agreement():
    box = np.array([[0, 0, 10, 10, 0.8, 1]])
    changes = ([0] * 6, [0, 0, -5, 0, 0, 0], [0, 0, 0, 0, -0.4, 0], [0, 0, 0, 0, 0, 1])
    found = [agreement([(box, box + change)]) for change in changes]
    assert found == pytest.approx([1, 0.5, 0.5, 0])
    assert (agreement([(box, box[:0])]), agreement([(box, box)], 0.9)) == (0, None)
