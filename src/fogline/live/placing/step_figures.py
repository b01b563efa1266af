"""What the steps of live workflows have taken, so that the log of whole tasks can be replayed."""

import math
from typing import Any

from fogline.live.state import as_text
from fogline.scenario.schema import Scenario
from fogline.scenario.tasks import Kind
from fogline.tables.table import label_key


class StepFigures:
    def __init__(self, stored: dict[str, dict[str, float]]) -> None:
        self.stored = stored  # sums, by the key of a kind and of its step

    def note(self, kind: Kind, step: str, work: float | None, size: int) -> None:
        """A step that could have run. `work` is its run time at speed 1, if it did."""
        sums = self.stored.setdefault(key_of_step(kind.name, step), {})
        ran = {} if work is None else {"runs": 1, "work": work, "squares": work**2, "bytes": size}
        for name, value in ({"chances": 1} | ran).items():
            sums[name] = sums.get(name, 0) + value

    def kinds(self, scenario: Scenario) -> list[dict[str, Any]]:
        """As a scenario has them, for those that have run."""
        return [
            {"name": as_text(kind.name), "steps": [self._step(kind, each) for each in kind.steps]}
            for kind in (scenario.tasks.kinds if scenario.tasks else ())
            if any(key_of_step(kind.name, each.name) in self.stored for each in kind.steps)
        ]

    def _step(self, kind: Kind, step: Any) -> dict[str, Any]:
        """Its run times are lognormal, with the mean and the variance of those so far."""
        sums = self.stored.get(key_of_step(kind.name, step.name), {})
        runs = sums.get("runs", 0)
        mean, square, size = (
            sums.get(name, 0) / max(runs, 1) for name in ("work", "squares", "bytes")
        )
        sigma = min(math.sqrt(max(math.log(square / mean**2), 0)), 5) if mean else 0
        return {
            "name": step.name,
            "runtime": {"lognormal": {"mean": round(mean, 6), "sigma": round(sigma, 3)}},
            "result_size": f"{size:.0f} B",
            "after": list(step.after),
            "chance": round(runs / sums.get("chances", 1), 4),
        } | ({"pin": step.pin} if step.pin else {})


def key_of_step(kind: str, step: str) -> str:
    """As a live kind."""
    return f"{label_key(kind)}/{label_key(step)}"
