"""Cutting a long compiled loop into slices short enough for progress and for Ctrl-C."""

import time
from collections.abc import Callable

Progress = Callable[[int], None]
"""Hears how many more steps were taken, several times a second. It may raise to stop the run."""

_SECONDS = 0.02


class Slicer:
    def __init__(self) -> None:
        self._stride = 256

    def run(
        self, first: int, last: int, play: Callable[[int, int], int], progress: Progress
    ) -> int:
        """Call `play` on ranges of steps. It returns how far it got, and so does this."""
        while first < last:
            began = time.perf_counter()
            steps = play(first, min(first + self._stride, last)) - first
            pace = steps / max(time.perf_counter() - began, 1e-9)
            self._stride = int(min(max(pace * _SECONDS, 1), 8 * self._stride))
            progress(steps)
            first += steps
        return first
