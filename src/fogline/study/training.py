"""Training one policy for a scenario, to save and use again."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from fogline.errors import InputError, quote, suggest
from fogline.learning.policy_file import Trained
from fogline.placement.policies.learners import LEARNERS
from fogline.placement.training import Point
from fogline.results.placement import MEAN_DELAY, UTILISATION
from fogline.scenario.loading import Source, load_scenario
from fogline.study.comparison import seed_list
from fogline.study.jobs import Job, Runner
from fogline.study.placement import PlacementStudy

_log = logging.getLogger("fogline")


def train(
    scenario: Source = None,
    policy: str = "tlrl",
    *,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Trained:
    """Train a learner. Pass the result to `compare` as a policy, or `save` it to a file."""
    (seed,), name = seed_list([seed]), policy.strip().lower().replace("_", "-")
    if name not in LEARNERS:
        raise InputError(f"{quote(policy)} is not a policy that learns. {suggest(name, LEARNERS)}")
    study = PlacementStudy(load_scenario(scenario, set))
    tasks = study.settings.learning.train_tasks
    job = Job(partial(study.train, name, study.site(seed), seed), tasks)
    (curve,) = Runner(progress=progress).run(f"Training {name}", [job])
    for point in curve.points[:: max((len(curve.points) - 1) // 5, 1)][:-1] + curve.points[-1:]:
        _log.info(_describe(point))
    assert curve.best is not None
    kept = max(reversed(curve.points), key=lambda point: point["reward"])
    _log.info(f"Kept the check with the greatest reward. {_describe(kept)}")
    return curve.best


def _describe(point: Point) -> str:
    figures = ", ".join(
        f"{each.title} {each.write(point[each.key])}" for each in (MEAN_DELAY, UTILISATION)
    )
    return f"After {point['tasks']:>6,} tasks: {figures}"
