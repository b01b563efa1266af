"""Training one policy for a scenario, to save and use again."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from fogline.errors import InputError, quote, suggest
from fogline.learning.policy_file import Trained
from fogline.own.definition import load
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import Source, load_scenario
from fogline.study.base import announce
from fogline.study.comparison import STUDIES, decisions_of, seed_list
from fogline.study.entrants import LEARNERS, plain
from fogline.study.jobs import Runner

_log = logging.getLogger("fogline")


def train(
    scenario: Source = None,
    policy: str | None = None,
    *,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    reward: Callable[..., float] | str | None = None,
    progress: bool = False,
) -> Trained:
    """Train a learner. Pass the result to `compare` as a policy, or `save` it to a file."""
    (seed,), loaded = seed_list([seed]), load_scenario(scenario, set)
    learners = {name: half for half in reversed(decisions_of(loaded)) for name in LEARNERS[half]}
    learners |= {"adaptive": "placement"} if loaded.tasks else {}
    name = list(learners)[-1] if policy is None else plain(str(policy))
    if name not in learners:
        raise InputError(
            f"{quote(policy)} is not a policy that learns here. {suggest(name, learners)}"
        )
    study = STUDIES[learners[name]](read_inputs(loaded))
    announce(study.readings)
    study.introduce([], load(reward) if isinstance(reward, str) else reward)
    job = study.training(name, seed)
    ((trained, story),) = Runner(progress=progress).run(f"Training {name}", [job])
    for line in story:
        _log.info(line)
    return trained
