"""Training the lending learner, and the curve that shows how it went."""

from dataclasses import replace

import numpy as np

from fogline.compiled.slices import Progress
from fogline.lending.policies.q_learning import POLICY, Learner
from fogline.lending.simulation import Simulation
from fogline.scenario.distributions import stream
from fogline.scenario.emergencies import Alarms
from fogline.scenario.merging import Events

_CHECKS, _CHECK_EVENTS, _MOST_PASSES = 20, 2000, 200

Point = dict[str, float]


def training_size(alarms: Alarms) -> int:
    """The events to train on: a start and an end for each emergency."""
    wanted = alarms.scenario.lending.learning.train_emergencies * len(alarms.city.fragments)
    return int(2 * min(wanted, _MOST_PASSES * alarms.expected))


def train(learner: Learner, alarms: Alarms, seed: int, progress: Progress) -> list[Point]:
    """Learn from generated emergencies that judge no policy, or from a log's, over again."""
    city, size, sample = alarms.city, training_size(alarms), alarms.events(seed, "checking")
    sample = replace(sample, rows=np.asarray(sample.rows)[:_CHECK_EVENTS].copy())  # type: ignore[arg-type]
    points: list[Point] = []

    def check(done: int) -> None:
        figures = (
            Simulation(city, sample, POLICY, learner.frozen(), stream(seed, "check")).run().figures
        )
        points.append({"emergencies": done // 2, "sbm": figures["sbm"], "unmet": figures["unmet"]})

    # Most is learned early, so the checks are closer together there.
    marks = np.unique((np.linspace(0, 1, _CHECKS + 1) ** 2 * size).astype(int)).tolist()
    rng, done = stream(seed, "exploring"), 0
    for number in range(2 * _MOST_PASSES):
        run = Simulation(
            city, alarms.events(seed, f"training {number}"), POLICY, learner.learning(), rng
        )
        while marks and marks[0] <= done + run.count:
            run.play(marks[0] - done, progress)
            check(marks.pop(0))
        if not marks:
            break
        run.play(run.count, progress)
        done += run.count
        del run  # before the next pass is drawn
    return points


def learn_online(run: Simulation, events: Events, progress: Progress) -> list[Point]:
    """Play a run in which the learner learns as it goes. Each point covers the whole run so far."""
    points: list[Point] = []
    for last in np.unique(np.linspace(0, run.count, 51).astype(int))[1:].tolist():
        run.play(last, progress)
        figures, seen = run.figures(), events.spells * last // run.count
        points.append({"emergencies": seen, "sbm": figures["sbm"], "unmet": figures["unmet"]})
    return points
