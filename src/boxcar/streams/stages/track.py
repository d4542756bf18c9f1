"""One object that is followed: where it is heading, and what it is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

Box = Sequence[float]
"""x1, y1, x2, y2 in fractions of the picture."""

# A Kalman filter with constant velocity, in units of the box's own size and of seconds. All four
# sides then share one covariance.
_MEASUREMENT_VARIANCE = 0.08**2
_ACCELERATION_VARIANCE = 0.5**2
_FIRST_VELOCITY_VARIANCE = 1.0**2
_COURSE_SECONDS = 0.5
_VOTE_HALF_LIFE = 3.0  # seconds
_SIGHTINGS_TO_CONFIRM, _SECONDS_TO_CONFIRM = 3, 0.3
_SHARE_OF_A_PIECE, _SECONDS_FOR_A_PIECE = 0.8, 1.0


class Track:
    def __init__(self, id: int, box: Box, label: str, score: float, seconds: float) -> None:
        self.id, self.label = id, label
        self.seen_at = self._began = seconds
        self.misses = 0
        """Frames since it was last seen."""
        self.sure_at, self.unsure_frames = seconds, 0
        """When it was last seen above the stream's threshold, and the frames since."""
        self.is_confirmed = False
        """Whether it has lasted.

        A box in only a frame or two is more often a mistake than an object.
        """
        self.is_adrift = False
        """Whether it has not been seen since its stream was paused, and so could be anywhere."""
        self._sure_sightings = 1
        self._votes = {label: score}
        self._start_at(box)

    def _start_at(self, box: Box) -> None:
        self.box, self._velocity = list(box), [0.0] * 4
        self._course = 0.0, 0.0  # the centre's velocity, averaged over a longer time
        self._covariance = _MEASUREMENT_VARIANCE, 0.0, _FIRST_VELOCITY_VARIANCE

    @property
    def size(self) -> float:
        x1, y1, x2, y2 = self.box
        return math.sqrt(abs((x2 - x1) * (y2 - y1)))

    def expected(self, seconds: float) -> list[float]:
        elapsed, (left, top, right, bottom) = seconds - self.seen_at, self._velocity
        if self.misses:  # its last boxes were cut by what hid it, so their motion misleads
            left, top = right, bottom = self._course
        x1, y1, x2, y2 = self.box
        return [
            x1 + left * elapsed,
            y1 + top * elapsed,
            x2 + right * elapsed,
            y2 + bottom * elapsed,
        ]

    def uncertainty(self, seconds: float) -> float:
        """The standard deviation of `expected`, in units of the box's size."""
        return float(self._covariance_after(seconds - self.seen_at)[0] ** 0.5)

    def see(self, box: Box, label: str, score: float, sure: bool, seconds: float) -> None:
        if self.is_adrift:
            self._start_at(box)
            self.is_adrift = False
        elapsed, expected = seconds - self.seen_at, self.expected(seconds)
        place, both, speed = self._covariance_after(elapsed)
        total = place + _MEASUREMENT_VARIANCE
        gain, velocity_gain = place / total, both / total
        for side in range(4):
            error = box[side] - expected[side]
            self.box[side] = expected[side] + gain * error
            self._velocity[side] += velocity_gain * error
        self._covariance = (1 - gain) * place, (1 - gain) * both, speed - velocity_gain * both
        (left, top, right, bottom), (x, y) = self._velocity, self._course
        share = min(1, elapsed / max(1e-6, min(_COURSE_SECONDS, seconds - self._began)))
        self._course = x + share * ((left + right) / 2 - x), y + share * ((top + bottom) / 2 - y)
        self.seen_at, self.misses = seconds, 0
        if sure:
            self.sure_at, self.unsure_frames = seconds, 0
            self._sure_sightings += 1
        self._vote(label, score, elapsed)

    def confirm(self, others: Iterable[Track]) -> None:
        """Confirms the track once it has lasted.

        One within another may be a piece of it, and waits.
        """
        age, sightings = self.seen_at - self._began, self._sure_sightings
        if sightings >= _SIGHTINGS_TO_CONFIRM or (sightings > 1 and age >= _SECONDS_TO_CONFIRM):
            self.is_confirmed = age >= _SECONDS_FOR_A_PIECE or not any(map(self._is_in, others))

    def has_gone_out(self, seconds: float) -> bool:
        """Whether its course has taken it out of the picture."""
        x1, y1, x2, y2 = self.expected(seconds)
        return not (0 < x1 + x2 < 2 and 0 < y1 + y2 < 2)

    def _is_in(self, other: Track) -> bool:
        if not other.is_confirmed or not (other.misses or other.label == self.label):
            return False
        (x1, y1, x2, y2), (left, top, right, bottom) = self.box, other.box
        shared = max(0, min(x2, right) - max(x1, left)) * max(0, min(y2, bottom) - max(y1, top))
        return shared > _SHARE_OF_A_PIECE * self.size**2

    def _vote(self, label: str, score: float, elapsed: float) -> None:
        """Updates its label to the one that it had most lately, so that a flicker does not change
        it.
        """
        votes, fading = self._votes, 0.5 ** (elapsed / _VOTE_HALF_LIFE)
        for each in votes:
            votes[each] *= fading
        votes[label] = votes.get(label, 0) + score
        if votes[label] > votes[self.label]:
            self.label = label

    def _covariance_after(self, elapsed: float) -> tuple[float, float, float]:
        place, both, speed = self._covariance
        noise = _ACCELERATION_VARIANCE * elapsed
        return (
            place + elapsed * (2 * both + elapsed * (speed + noise / 3)),
            both + elapsed * (speed + noise / 2),
            speed + noise,
        )
