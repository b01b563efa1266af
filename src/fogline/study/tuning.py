"""Tuning the weights of `adaptive`: what a trial costs, and the search on one site."""

from dataclasses import dataclass

import numpy as np

from fogline.compiled.slices import Progress
from fogline.compiled.structs import Floats
from fogline.engine.simulation import Plan, Simulation
from fogline.learning.policy_file import Trained
from fogline.learning.search import search
from fogline.placement.policies.adaptive.policy import (
    POLICY,
    new_adaptive,
    price_of,
    shipped_weights,
)
from fogline.scenario.distributions import stream
from fogline.scenario.placement import Placement
from fogline.scenario.truth import Truth
from fogline.scenario.workload import Batch, Workload

ROUNDS, POPULATION, TASKS = 12, 24, 10_000


@dataclass(frozen=True)
class Trial:
    truth: Truth
    settings: Placement
    batches: list[Batch]
    price: float

    def cost(self, weights: Floats, progress: Progress = lambda _: None) -> float:
        """The mean delay, plus the awake time for each task at the price, plus missed deadlines."""
        count = sum(len(batch.arrival) for batch in self.batches)
        state = new_adaptive(self.truth.site, self.settings, weights)
        state.scorer.price = self.price
        run = Simulation(self.truth, POLICY, state, np.random.default_rng(0), Plan(count))
        figures = run.run(self.batches, progress).figures
        awake = self.price * figures["machine_hours"] * 3600 / count
        return float(np.nan_to_num(figures["mean_delay"]) + awake) * (1 + 10 * figures["missed"])


def tune(
    truth: Truth, settings: Placement, workload: Workload, seed: int, progress: Progress
) -> tuple[Trained, float]:
    """Weights for one site, and their cost against the shipped ones', on tasks kept for that.

    A trace trains on its first half and is checked on its second. Unless the new weights are the
    better there, the shipped ones are kept.
    """
    price = price_of(settings.beta)
    steady = settings.model_copy(update={"target": None})
    half = workload.count // 2
    parts = (0, max(min(half, 2 * TASKS), 1)), (half, half + 4 * TASKS)

    def trial(purpose: str, is_check: bool) -> Trial:
        if not workload.trace:
            return Trial(
                truth,
                steady,
                list(
                    workload.batches(seed, purpose, workload.tasks_for(TASKS * (1 + 3 * is_check)))
                ),
                price,
            )
        part = workload.part(*parts[is_check])
        return Trial(truth, steady, list(part.batches(seed, purpose)), price)

    def costs(candidates: Floats, number: int) -> list[float]:
        this, each = trial(f"tuning {number}", False), []
        for weights in candidates:
            each.append(this.cost(weights))
            progress(1)
        return each

    found = search(costs, shipped_weights(), 0.2, ROUNDS, POPULATION, stream(seed, "tuning"))
    check = trial("checking", True)
    ratio = check.cost(found) / (check.cost(shipped_weights()) or 1.0)
    weights = found if ratio < 1 else shipped_weights()
    seen = tuple(workload.excerpt.part(*rows) for rows in parts if workload.excerpt)
    return Trained("placement", POLICY.name, {}, {"weights": weights}, trained_on=seen), ratio
