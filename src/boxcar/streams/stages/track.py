"""One tracked object: its box, its motion and its label."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

Box = Sequence[float]
"""x1, y1, x2, y2 in fractions of the picture."""

# A Kalman filter with constant velocity, in units of the box's own size and of seconds. All four
# sides then share one covariance: the variance of position, the cross term, and that of speed.
_MEASUREMENT_VARIANCE = 0.08**2
_ACCELERATION_VARIANCE = 0.5**2
_FIRST_VELOCITY_VARIANCE = 1.0**2
_MEAN_VELOCITY_SECONDS = 0.5
_VOTE_HALF_LIFE = 3.0  # seconds
_SIGHTINGS_TO_CONFIRM, _SECONDS_TO_CONFIRM = 3, 0.3
_SHARE_OF_A_PIECE, _SECONDS_FOR_A_PIECE = 0.8, 1.0


class Track:
    """One object that the `Tracker` follows, with a Kalman filter over the sides of its box.

    A detection is "sure" if it meets the stream's thresholds. An "unsure" one has a lower score: it
    moves a track, but does not start one or keep one alive.
    """

    def __init__(self, id: int, box: Box, label: str, score: float, seconds: float) -> None:
        self.id, self.label = id, label
        self.seen_at = self._started_at = seconds
        self.misses = 0
        """Frames since it was last seen."""
        self.sure_at, self.unsure_frames = seconds, 0
        """When it was last seen above the stream's threshold, and the frames since."""
        self.is_confirmed = False
        """Whether it has been seen often enough to count.

        A box in only a frame or two is more often a mistake than an object.
        """
        self.is_unseen_since_pause = False
        """Whether it has not been seen since its stream was paused, and so could be anywhere."""
        self._sure_sightings = 1
        self._votes = {label: score}
        self._reset_filter(box)

    def _reset_filter(self, box: Box) -> None:
        self.box, self._velocity = list(box), [0.0] * 4
        self._mean_velocity = 0.0, 0.0  # the centre's velocity, averaged over a longer time
        self._covariance = _MEASUREMENT_VARIANCE, 0.0, _FIRST_VELOCITY_VARIANCE

    @property
    def size(self) -> float:
        x1, y1, x2, y2 = self.box
        return math.sqrt(abs((x2 - x1) * (y2 - y1)))

    def predicted_box(self, seconds: float) -> list[float]:
        """Returns where its box should be at this time."""
        elapsed, (left, top, right, bottom) = seconds - self.seen_at, self._velocity
        if self.misses:  # its last boxes were cut by what hid it, so their motion misleads
            left, top = right, bottom = self._mean_velocity
        x1, y1, x2, y2 = self.box
        return [
            x1 + left * elapsed,
            y1 + top * elapsed,
            x2 + right * elapsed,
            y2 + bottom * elapsed,
        ]

    def uncertainty(self, seconds: float) -> float:
        """The standard deviation of `predicted_box`, in units of the box's size."""
        return float(self._covariance_after(seconds - self.seen_at)[0] ** 0.5)

    def update(self, box: Box, label: str, score: float, sure: bool, seconds: float) -> None:
        """Corrects the filter with a detection that was matched to this track."""
        if self.is_unseen_since_pause:
            self._reset_filter(box)
            self.is_unseen_since_pause = False
        elapsed, predicted = seconds - self.seen_at, self.predicted_box(seconds)
        position, cross, speed = self._covariance_after(elapsed)
        total = position + _MEASUREMENT_VARIANCE
        gain, velocity_gain = position / total, cross / total
        for side in range(4):
            error = box[side] - predicted[side]
            self.box[side] = predicted[side] + gain * error
            self._velocity[side] += velocity_gain * error
        self._covariance = (1 - gain) * position, (1 - gain) * cross, speed - velocity_gain * cross
        (left, top, right, bottom), (x, y) = self._velocity, self._mean_velocity
        share = min(1, elapsed / max(1e-6, min(_MEAN_VELOCITY_SECONDS, seconds - self._started_at)))
        self._mean_velocity = (
            x + share * ((left + right) / 2 - x),
            y + share * ((top + bottom) / 2 - y),
        )
        self.seen_at, self.misses = seconds, 0
        if sure:
            self.sure_at, self.unsure_frames = seconds, 0
            self._sure_sightings += 1
        self._vote(label, score, elapsed)

    def confirm(self, others: Iterable[Track]) -> None:
        """Confirms the track if it has been seen often enough.

        A track that lies within another may be only a piece of that object, so it must last longer.
        """
        age, sightings = self.seen_at - self._started_at, self._sure_sightings
        if sightings >= _SIGHTINGS_TO_CONFIRM or (sightings > 1 and age >= _SECONDS_TO_CONFIRM):
            may_be_a_piece = age < _SECONDS_FOR_A_PIECE and any(map(self._is_within, others))
            self.is_confirmed = not may_be_a_piece

    def has_left_picture(self, seconds: float) -> bool:
        """Whether the centre of its predicted box is outside the picture."""
        x1, y1, x2, y2 = self.predicted_box(seconds)
        return not (0 < x1 + x2 < 2 and 0 < y1 + y2 < 2)

    def _is_within(self, other: Track) -> bool:
        """Whether it lies mostly in a confirmed track that has the same label, or was missed."""
        if not other.is_confirmed or not (other.misses or other.label == self.label):
            return False
        (x1, y1, x2, y2), (left, top, right, bottom) = self.box, other.box
        shared = max(0, min(x2, right) - max(x1, left)) * max(0, min(y2, bottom) - max(y1, top))
        return shared > _SHARE_OF_A_PIECE * self.size**2

    def _vote(self, label: str, score: float, elapsed: float) -> None:
        """Sets its label to the one with the most recent support, so that a flicker is ignored."""
        votes, decay = self._votes, 0.5 ** (elapsed / _VOTE_HALF_LIFE)
        for each in votes:
            votes[each] *= decay
        votes[label] = votes.get(label, 0) + score
        if votes[label] > votes[self.label]:
            self.label = label

    def _covariance_after(self, elapsed: float) -> tuple[float, float, float]:
        position, cross, speed = self._covariance
        noise = _ACCELERATION_VARIANCE * elapsed
        return (
            position + elapsed * (2 * cross + elapsed * (speed + noise / 3)),
            cross + elapsed * (speed + noise / 2),
            speed + noise,
        )
