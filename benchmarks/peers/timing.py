"""What every peer reports, measured as it is for tfa_ext."""

import json
import time

WARM_UP_SHARE = 0.2


class Clock:
    """Times the steps after the first fifth of a run, by which time everything is compiled."""

    def __init__(self, steps):
        self._warm_up, self._first, self._last = steps * WARM_UP_SHARE, None, None

    def tick(self, steps):
        """Call it at the same point of each iteration."""
        self._last = steps, time.perf_counter()
        if self._first is None and steps >= self._warm_up:
            self._first = self._last

    def report(self, mean_return):
        steps, seconds = (last - first for last, first in zip(self._last, self._first))
        print(json.dumps({"steps_per_second": steps / seconds, "return": float(mean_return)}))
