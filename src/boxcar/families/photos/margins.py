"""The thresholds at which photos confirm, overrule or refuse a reading.

Consistency is the share of a reading's boxes that recur in a changed photo. Scatter is how far the
rows that see one object disagree, as a share of its size.

`python -m benchmarks photo_margins` gives the figures below. They are from 23 trained detectors
and 4 cuts of them, each on 117 to 215 sets of photos. Measure again before you move a threshold.
"""

# Right readings reach 0.70 to 0.89 on the built-in photos, if those hold the model's objects, but
# DETR only 0.47. The wrong pixel scale stays under 0.1 there, but it reaches 0.63 on a photo that
# does not suit the model. A wrong layout reaches 0.66 where the right one finds nothing. So
# CONFIRMED only backs the reading that the file or the user gave, and it takes DECISIVE to replace
# that reading. No set would get a right reading replaced by its consistency, and 33 of 5,387 would
# get one refused.
CONFIRMED = 0.4
DECISIVE = 0.75

# A reading that has under this share of a rival's consistency is not served. Nor is one whose rival
# has under this share of its scatter.
CLEARLY_LESS = 0.8

# Wrong published anchors scatter as little as 0.73 times as much as the right ones, and YOLOv7's
# always a little less than YOLOv5's own. So a rival is taken only under this ratio. Apart from that
# pair, a right layout has at most 0.4 of a wrong one's scatter on the built-in photos.
DECISIVE_SCATTER_RATIO = 0.6

# Under this scatter no rivals are tried, which saves time. It proves little: a wrong origin has
# shown 0.012 on a single photo.
TIGHT = 0.02

# Guessed anchors are refused over this scatter. Right ones typically have 0.02 to 0.03, and up to
# 0.09 on a hard photo.
LOOSE = 0.075


def is_decisive(winner: float, loser: float) -> bool:
    """Whether two consistencies are so far apart that photos may choose the first reading."""
    return winner >= DECISIVE and loser < CONFIRMED


def is_contested(own: float, rival: float) -> bool:
    """Whether a rival's consistency is so much better that a reading must not be served."""
    return rival >= CONFIRMED and own < CLEARLY_LESS * rival
