"""The tasks that wait to be placed.

A burst is not placed all at once, on estimates that its first results would correct and before
machines that are about to join. Each kind has a window of its own, so none holds up another.
An urgent task needs no room in its window.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from fogline.live.placing.members import Job, Turns, Way
from fogline.live.placing.placer import Placer

WINDOW = 8  # tasks of a kind that are placed for each slot that may take them
_SHORT = 0.005  # seconds
Key = tuple[Way, str]


class Backlog:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self.placed: dict[Job, None] = {}
        self._queues: dict[Key, Turns] = {}
        self._counts: Counter[Key] = Counter()  # of those that are placed
        self._windows: dict[Key, int] = {}
        self._unplaced_since: dict[Key, float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def __iter__(self) -> Iterator[Job]:
        return (job for queue in self._queues.values() for job in queue)

    def hold(self, job: Job, is_first: bool = False) -> None:
        self._queues.setdefault((job.way, job.kind), Turns()).add(job, is_first)

    def discard(self, job: Job) -> None:
        if queue := self._queues.get(key := (job.way, job.kind)):
            queue.discard(job)
            if not queue:
                del self._queues[key]

    def take(self) -> Job | None:
        """Of the tasks for which there is room, the oldest of the most urgent."""
        heads = [
            job
            for key, queue in self._queues.items()
            if (job := queue.first())
            and self._counts[key] * (not job.is_urgent) < self._room_for(job, key)
        ]
        job = min(heads, key=lambda job: (not job.is_urgent, job.since), default=None)
        if job:
            self.discard(job)
        return job

    def note_placed(self, job: Job) -> None:
        self.placed[job] = None
        self._counts[job.way, job.kind] += 1

    def note_left(self, job: Job) -> None:
        del self.placed[job]
        self._counts[key := (job.way, job.kind)] -= 1
        if not self._counts[key]:
            del self._counts[key]

    def forget_windows(self) -> None:
        self._windows = {}

    def unplaced(self, now: float, limit: Callable[[Way, str], float]) -> list[Job]:
        """Take out the tasks for which no machine has been up for their kind's limit, in seconds."""
        since = self._unplaced_since
        self._unplaced_since = {k: since.get(k, now) for k in self._queues if not self._window(k)}
        late = [key for key, began in self._unplaced_since.items() if now - began > limit(*key)]
        return [job for key in late for job in self._queues.pop(key)]

    def _room_for(self, job: Job, key: Key) -> int:
        """Fewer for a function that has never been timed, or a link of a chain; more for a very short one."""
        window = self._window(key)
        if job.way is not Way.DASK or not job.carrier:
            return window
        pace = self._placer.paces.of(job.kind)
        return (
            window // 4
            if pace is None or job.carrier.is_chained
            else window * (4 if pace < _SHORT else 1)
        )

    def _window(self, key: Key) -> int:
        if key not in self._windows:
            if len(self._windows) > 10_000:  # clients name the kinds
                self.forget_windows()
            self._windows[key] = WINDOW * sum(each.slots for each in self._placer.takers(*key))
        return self._windows[key]
