"""What the results of every kind of decision share: runs, their summary, and who won."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.results.figures import Measure, margin, means_and_margins


@dataclass(frozen=True)
class Results:
    decision: ClassVar[str]
    title: ClassVar[str]
    measures: ClassVar[tuple[Measure, ...]]  # for the table, where the runs have them
    contested: ClassVar[dict[str, str]]  # the keys that have a winner, with the words for winning

    runs: pl.DataFrame
    """A row for each policy and seed."""
    log: pl.DataFrame | None

    @property
    def facts(self) -> dict[str, Any]:
        """What holds for every policy."""
        raise NotImplementedError

    @property
    def logs(self) -> dict[str, pl.DataFrame | None]:
        """By the names of their files."""
        raise NotImplementedError

    @property
    def caption(self) -> str:
        raise NotImplementedError

    @property
    def shown(self) -> list[Measure]:
        return [each for each in self.measures if each.key in self.runs.columns]

    def label(self, policy: str) -> str:
        """A policy's name, with whatever must stand beside its figures."""
        return policy

    @property
    def policies(self) -> list[str]:
        return list(self._samples)

    @property
    def seeds(self) -> list[int]:
        return self.runs["seed"].unique(maintain_order=True).to_list()

    @cached_property
    def summary(self) -> pl.DataFrame:
        """A row for each policy: means over seeds, and as KEY_margin half their 95% intervals."""
        return means_and_margins(self.runs.drop("seed"), ["policy"])

    def to_json(self) -> dict[str, Any]:
        policies = {}
        for row in self.summary.iter_rows(named=True):
            means = {key: row[key] for key in self._samples[row["policy"]]}
            policies[row["policy"]] = means | {
                "intervals": {
                    key: None
                    if (half := row[f"{key}_margin"]) is None
                    else [mean - half, mean + half]
                    for key, mean in means.items()
                }
            }
        return {**self.facts, "policies": policies}

    def verdicts(self) -> list[str]:
        """Who won each contested measure, and whether its lead is more than chance."""
        if len(self.policies) < 2:
            return []
        return [self._verdict(each) for each in self.shown if each.key in self.contested]

    @cached_property
    def _samples(self) -> dict[str, dict[str, NDArray[np.float64]]]:
        parts = self.runs.drop("seed").partition_by("policy", as_dict=True, include_key=False)
        return {
            key[0]: {each.name: each.to_numpy() for each in part} for key, part in parts.items()
        }

    def _verdict(self, measure: Measure) -> str:
        sign = -1 if measure.more_is_better else 1
        costs = {policy: sign * samples[measure.key] for policy, samples in self._samples.items()}
        costs = {
            self.label(policy): cost for policy, cost in costs.items() if not np.isnan(cost).any()
        }
        if not costs:
            return f"{self.contested[measure.key]}: none, since no such task finished."
        first, *others = sorted(costs, key=lambda policy: costs[policy].mean())
        tied = [
            policy for policy in others if np.allclose(costs[policy], costs[first], 1e-9, 1e-12)
        ]
        winners = (
            " and ".join([first, *tied]) if len(tied) < 3 else f"{first} and {len(tied)} others"
        )
        opening = f"{self.contested[measure.key]}: {winners}"
        if not (rivals := [policy for policy in others if policy not in tied]):
            return f"{opening}, tied."
        # Policies meet the same events on each seed, so the differences are taken seed by seed.
        gaps = {policy: costs[policy] - costs[first] for policy in rivals}
        gap, doubt = float(gaps[rivals[0]].mean()), margin(gaps[rivals[0]])
        lead = f"{opening}, by {measure.write(gap, doubt)} over {rivals[0]}."
        if doubt is None:
            return f"{lead} One seed cannot tell whether that is real."
        close = [policy for policy in rivals if gaps[policy].mean() <= (margin(gaps[policy]) or 0)]
        if rivals[0] in close:
            return f"{lead} That may be chance; more seeds would tell."
        sure = "Every seed gives the same." if not doubt else "That is real (95%)."
        return f"{lead} {sure}" + (
            f" Its lead over {', '.join(close)} may be chance." if close else ""
        )
