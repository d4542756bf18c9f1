import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar.vision.nms import suppress

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@seeded
@given(st.integers(0, 2**32), st.integers(0, 60), st.sampled_from([0, 0.3, 0.7, 1]), st.booleans())
def test_nms_equals_a_naive_one(seed, count, threshold, agnostic):
    random = np.random.default_rng(seed)
    corners = random.uniform(-10, 30, (count, 2))
    scores, ids = np.sort(random.random(count).round(1))[::-1], random.choice([0, 1, 999], count)
    rows = np.column_stack(
        [corners, corners + random.uniform(5, 40, (count, 2)), scores, ids]
    ).tolist()
    kept = []
    for row in rows:
        if not any(
            (agnostic or row[5] == other[5]) and iou(row, other) > threshold for other in kept
        ):
            kept.append(row)
    assert suppress(rows, threshold, agnostic) == kept
