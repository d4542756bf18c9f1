import numpy as np
import pytest

import boxcar
from boxcar.client.tiles import merge, tiles_of
from boxcar.core.geometry import Bounds


@pytest.mark.parametrize("size", [(100, 100), (101, 50), (1000, 333)])
def test_tiles_cover_the_image_and_overlap(size):
    tiles = tiles_of(*size, 100)
    lefts = sorted({tile.left for tile in tiles})
    assert (tiles[0][:2], tiles[-1][2:]) == ((0, 0), size)
    assert all(np.diff(lefts) <= 75)


def test_merging_across_a_seam():
    def seen(*rows):
        table = np.array(rows, np.float32).reshape(-1, 5)
        ids = np.zeros(len(rows), np.int32)
        return boxcar.Detections(table[:, :4], table[:, 4], ids, ids.astype(object), (180, 100))

    tiles = [Bounds(0, 0, 180, 100), Bounds(0, 0, 100, 100), Bounds(80, 0, 180, 100)]
    piece, whole, other = (85, 10, 100, 50, 0.9), (5, 10, 60, 50, 0.8), (10, 60, 30, 90, 0.5)
    merged = merge([seen(), seen(piece, other), seen(whole)], tiles, agnostic=False)
    assert merged.boxes.tolist() == [[85, 10, 140, 50], [10, 60, 30, 90]]
