"""How many requests a machine runs at once, where it does not say.

While requests wait for it, it is given a few more than it is known to run. Runs that overlap prove
those slots. If they do not, the extra requests have waited in the machine, and the next trial is later.
"""

from collections import deque
from collections.abc import Iterable

_MOST, _LONGEST_PAUSE = 1_000, 1_800.0
Span = tuple[str, float, float]  # a model, and when a run of it began and ended


class Slots:
    def __init__(self, proven: int = 1) -> None:
        self.proven = self.given = proven
        self._spans: deque[Span] = deque(maxlen=64)
        self._pause, self._next_trial = 1.0, 0.0

    @property
    def is_on_trial(self) -> bool:
        return self.given > self.proven

    def try_more(self, now: float) -> None:
        if not self.is_on_trial and now >= self._next_trial:
            self.given = min(self.proven + (self.proven + 1) // 2, _MOST)

    def note_run(self, span: Span) -> None:
        self._spans.append(span)

    def look(self, running: Iterable[Span]) -> None:
        """Only the middle of each run counts, since its ends are not known exactly.

        Ollama has its slots for each model, so runs of two models prove nothing.
        """
        changes = sorted(
            change
            for model, began, ended in (*self._spans, *running)
            if (margin := 0.2 * (ended - began) + 0.005) < (ended - began) / 2
            for change in ((model, began + margin, 1), (model, ended - margin, -1))
        )
        at_once = 0
        for _, _, step in changes:
            at_once += step
            if at_once > self.proven:
                self.proven, self._pause = min(at_once, self.given), 1.0

    def end_trial(self, now: float) -> None:
        self.given, self._pause = self.proven, min(2 * self._pause, _LONGEST_PAUSE)
        self._next_trial = now + self._pause
