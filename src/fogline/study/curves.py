"""Training a learner, and the curve that shows how it went."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fogline.compiled.slices import Progress
from fogline.engine.simulation import Plan, Simulation
from fogline.learning.policy_file import Trained
from fogline.placement.policies.learners import Learner
from fogline.scenario.distributions import stream
from fogline.scenario.truth import Truth
from fogline.scenario.workload import Batch, Workload

CHECK_EVERY = 200  # tasks, or more if that would make over _MOST_CHECKS
CHECK_TASKS = 500
_MOST_CHECKS = 100

Point = dict[str, float]


@dataclass
class Curve:
    """Figures at checkpoints. `q` is the mean Q of the choices since the last; Eq 18 for tlrl."""

    learner: Learner
    gamma: float
    points: list[Point] = field(default_factory=list)
    best: Trained | None = None  # the learner as it was at the check with the greatest reward
    _best_reward: float = float("-inf")
    _sums: tuple[float, ...] = (0, 0, 0, 0, 0)

    def note_greedy(self, truth: Truth, tasks: Batch, seed: int) -> None:
        """How the policy would do now with no exploring, always on the same tasks."""
        state, observation = self.learner.frozen()
        count = len(tasks.arrival)
        run = Simulation(truth, self.learner.policy, state, stream(seed, "check"), Plan(count))
        figures = run.run([tasks]).figures
        self.note_live(None)
        self.points[-1] |= {
            "mean_delay": figures["mean_delay"],
            "utilisation": figures["utilisation"],
            "reward": observation.rewards / count / (1 - self.gamma),
        }
        if observation.rewards >= self._best_reward:
            self.best, self._best_reward = self.learner.trained(), observation.rewards

    def note_live(self, run: Simulation | None) -> None:
        """How the policy has done since the last checkpoint, exploring included."""
        observation = self.learner.observation
        ended = (run.fleet.finished, run.fleet.delay) if run else (0, 0)
        sums = (observation.seen, observation.q, observation.rewards, *ended)
        tasks, q, rewards, finished, delay = (a - b for a, b in zip(sums, self._sums, strict=True))
        self._sums = sums
        point: Point = {"tasks": observation.seen}
        if tasks:
            point |= {"q": q / tasks, "reward": rewards / tasks / (1 - self.gamma)}
        self.points.append(point | ({"mean_delay": delay / finished} if finished else {}))


def train(
    curve: Curve,
    truth: Truth,
    workload: Workload,
    seed: int,
    tasks: int,
    progress: Progress,
    checks: bool = True,
) -> None:
    """Learn from `tasks` tasks: generated ones that judge no policy, or a trace's, over again."""
    learner, most = curve.learner, workload.count if workload.trace else tasks
    sample = next(
        workload.batches(seed, "checking", min(workload.tasks_for(CHECK_TASKS), workload.count))
    )
    if checks:
        curve.note_greedy(truth, sample, seed)
    rng, step = (
        stream(seed, "exploring"),
        workload.tasks_for(check_step(round(tasks * workload.steps_each))),
    )
    done = 0
    while done < tasks:
        count = min(most, tasks - done)
        run = Simulation(truth, learner.policy, learner.learning(count), rng, Plan(count))
        for piece in pieces(workload.batches(seed, "training", count), step, done):
            run.play(piece, progress)
            done += len(piece.arrival)
            if checks and (done % step == 0 or done == tasks):
                curve.note_greedy(truth, sample, seed)


def check_step(tasks: int) -> int:
    return CHECK_EVERY * max(-(-tasks // (CHECK_EVERY * _MOST_CHECKS)), 1)


def pieces(batches: Iterable[Batch], step: int, done: int = 0) -> Iterator[Batch]:
    """The same tasks, cut wherever their count, from `done`, is a multiple of `step`."""
    for batch in batches:
        first, size = 0, len(batch.arrival)
        while first < size:
            last = min(first + step - done % step, size)
            yield Batch._make(column[first:last] for column in batch)
            done, first = done + last - first, last


def settled_at(points: list[Point]) -> int:
    """The tasks after which the greedy mean delay stays within 10% of its final value."""
    final = points[-1]["mean_delay"]
    astray = [n for n, point in enumerate(points) if abs(point["mean_delay"] - final) > 0.1 * final]
    return int(points[astray[-1] + 1 if astray else 0]["tasks"])
