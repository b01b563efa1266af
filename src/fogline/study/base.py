"""What running either half of a scenario has in common."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from fogline.compiled.structs import Struct
from fogline.learning.policy_file import Trained
from fogline.own.binding import Binding
from fogline.results.base import Results
from fogline.scenario.inputs import Inputs
from fogline.scenario.windows import Excerpt
from fogline.study.entrants import Entrant, entrants, names
from fogline.study.jobs import Job

_log = logging.getLogger("fogline")


class Study:
    decision: ClassVar[str]
    section: ClassVar[str]  # of the scenario, that has its events
    excerpt: Excerpt | None = None  # of a log, if they come from one

    def __init__(self, inputs: Inputs, level: int = logging.WARNING) -> None:
        self.scenario, self._level = inputs.scenario, level
        self.notes: list[str] = []
        self.readings: list[str] = []

    def everyone(self) -> list[Entrant]:
        """Those who enter when no policy is named."""
        return entrants(names(self.decision), [self.decision])[self.decision]

    def introduce(self, field: Sequence[Entrant], reward: Any = None) -> bool:
        """Compile users' own functions, and say how each runs. Gives whether any is plain Python."""
        bindings = [self.bind(each, 0)[0] for each in field if each.own]
        for binding in bindings:
            binding.announce()
        self.note_seen_before(field)
        return any(binding.why_plain for binding in bindings)

    def note_seen_before(self, field: Sequence[Entrant]) -> None:
        """Say so if a policy is to be judged on the very rows that it was trained on."""
        for each in field if self.excerpt else ():
            past = each.trained.trained_on if each.trained else each.own and each.own.trained_on
            if self.excerpt and (shared := self.excerpt.shared_with(past or ())):
                self.note(
                    f"{each.label} was trained on {shared:,} of the {self.excerpt.rows:,} rows that"
                    " judge it here, so it may look better than it is. Train and judge on different"
                    f" parts, like {self.section}.window = [0, 0.5] and [0.5, 1]."
                )

    def proofs(self, entrant: Entrant, seed: int) -> list[str | None]:
        """For each of the user's own policies in a run: `Binding.proof`."""
        return [self.bind(entrant, seed)[0].proof] if entrant.own else []

    def bind(self, entrant: Entrant, seed: int) -> tuple[Binding, Any, Struct]:
        """A user's own policy for one run: its binding, the policy, and its state."""
        raise NotImplementedError

    def jobs(
        self, field: Sequence[Entrant], seeds: Sequence[int], keep_log: bool
    ) -> list[Job[Any]]:
        raise NotImplementedError

    def results(self, runs: Sequence[Any]) -> Results:
        """From what the jobs gave, in their order."""
        raise NotImplementedError

    def training(self, name: str, seed: int) -> Job[tuple[Trained, list[str]]]:
        """It gives the trained policy, and some lines on how the training went."""
        raise NotImplementedError

    def note(self, *notes: str) -> None:
        for note in notes:
            self.notes.append(note)
            _log.log(self._level, note)


def announce(readings: Iterable[str]) -> None:
    """Before anything runs, so that a wrong unit shows at once."""
    for reading in readings:
        _log.info(reading)


def stacked(parts: Iterable[Mapping[str, object]]) -> pl.DataFrame:
    return pl.concat(pl.DataFrame(part) for part in parts)


def labelled(log: pl.DataFrame, policy: str, seed: int) -> pl.DataFrame:
    return log.select(
        pl.lit(policy).alias("policy"), pl.lit(seed, pl.Int64).alias("seed"), pl.all()
    )


def some_of(points: list[dict[str, float]]) -> list[dict[str, float]]:
    """The first and the last of a learner's checks, and a few between."""
    return points[:-1][:: max((len(points) - 1) // 5, 1)] + points[-1:]
