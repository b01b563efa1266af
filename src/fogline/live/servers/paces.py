"""How quick each machine is at each model, from the answers so far.

Answers differ far more in length than machines do in speed, so a run is measured against its work: the
tokens that it wrote, and the characters that it had to read, each worth some share of a token.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

_KEEP = 0.9  # of a sum at each answer, so about the last ten count
_SET_UP = 200  # characters that take as long to read as starting on any prompt does
_ROUGH = 0.1  # the weight of a run that could not be told from its load
_BY_SIZE = 0.7  # a model that is twice as large is first taken to be 2 ** this times as slow


@dataclass
class Runs:
    """Fading sums over one machine's runs of one kind."""

    seconds: float = 0.0
    tokens: float = 0.0
    characters: float = 0.0
    is_rough: bool = False  # its only run includes a load, which could not be told apart


@dataclass
class Pace:
    """What is known of one kind of request: to one model, for text or for embeddings."""

    size: float  # the model's, in bytes
    unit: float = 0.0  # the seconds that a token takes at speed 1; 0 until it has run
    tokens: float = 0.0  # of a usual answer
    filling: float = 0.0  # the share of answers that are as long as they may be
    count: int = 0
    load: float = 0.0  # the model's, as now believed
    reading: float = 0.01  # the tokens that a character of the prompt is worth
    parts: list[float] = field(default_factory=lambda: [0.0] * 4)  # the sums that give that
    runs: dict[str, Runs] = field(default_factory=dict)  # by the machine's name

    def work(self, tokens: float, characters: float) -> float:
        return tokens + self.reading * (characters + _SET_UP)

    def expected_tokens(self, most: float) -> float:
        usual = min(self.tokens, most)
        return usual if math.isinf(most) else usual + self.filling * (most - usual)

    def work_of(self, runs: Runs) -> float:
        return runs.tokens + self.reading * runs.characters

    def is_known_on(self, machine: str) -> bool:
        return machine in self.runs and not self.runs[machine].is_rough

    def seconds_on(self, machine: str) -> float:
        """For a token."""
        runs = self.runs[machine]
        seconds = max(runs.seconds - self.load * runs.is_rough, runs.seconds / 10)
        return max(seconds / self.work_of(runs), 1e-9)

    def note_answer(self, tokens: float, most: float) -> None:
        self.count += 1
        gain = max(1 / self.count, 0.05)
        self.tokens += gain * (tokens - self.tokens)
        if not math.isinf(most):
            self.filling += gain * ((tokens >= most) - self.filling)

    def note_parts(self, reading: float, characters: float, writing: float, tokens: float) -> None:
        given = (reading, characters + _SET_UP, writing, tokens)
        self.parts = [0.98 * kept + new for kept, new in zip(self.parts, given, strict=True)]
        reading, characters, writing, tokens = self.parts
        self.reading = min(max(reading / characters * tokens / max(writing, 1e-9), 1e-4), 1.0)

    def note_run(
        self, machine: str, seconds: float, tokens: float, characters: float, is_rough: bool
    ) -> None:
        runs = self.runs.setdefault(machine, Runs(is_rough=True))
        if runs.is_rough or not is_rough:
            keep, runs.is_rough = _KEEP * (not runs.is_rough), is_rough
            runs.seconds, runs.tokens = keep * runs.seconds + seconds, keep * runs.tokens + tokens
            runs.characters = keep * runs.characters + characters + _SET_UP


def fit_speeds(
    paces: Mapping[str, Pace], declared: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Each machine's speed, and its speed for each kind that has run anywhere.

    Where a machine has not run a kind, the logarithm of a token's time is taken to be the kind's
    less the machine's, fitted by least squares. A kind that has just had its first run gets its unit.
    """
    names = {name: column for column, name in enumerate(declared)}
    kinds = {kind: pace for kind, pace in paces.items() if pace.runs.keys() & names}
    seen = [(n, p, name) for n, p in enumerate(kinds.values()) for name in p.runs if name in names]
    if not seen:
        return dict(declared), {}
    # The unknowns are the machines, the kinds, and what all kinds share. Weak rows hold the first
    # to what is declared, and the second to their sizes.
    count, priors = len(names) + len(kinds), np.log(list(declared.values()))
    weights = np.append(np.full(len(names), 1e-3), np.full(len(kinds), 0.1))
    sizes = _BY_SIZE * np.log([pace.size for pace in kinds.values()])
    matrix = np.vstack(
        [np.eye(count, count + 1) * weights[:, None], np.zeros((len(seen), count + 1))]
    )
    measured = []
    for row, (number, pace, name) in enumerate(seen, count):
        trust = 1.0 if pace.is_known_on(name) else _ROUGH
        matrix[row, [names[name], len(names) + number, count]] = -trust, trust, trust
        measured.append(trust * math.log(pace.seconds_on(name)))
    solved = np.linalg.lstsq(matrix, np.append(np.append(priors, sizes) * weights, measured))[0]
    speeds, slowness = (
        np.exp(solved[: len(names)]),
        np.exp(solved[len(names) : count] + solved[count]),
    )
    for_kinds = {}
    for (kind, pace), guess in zip(kinds.items(), slowness.tolist(), strict=True):
        pace.unit = pace.unit or guess
        for_kinds[kind] = {
            name: pace.unit / (pace.seconds_on(name) if pace.is_known_on(name) else guess / speed)
            for name, speed in zip(names, speeds.tolist(), strict=True)
        }
    # A log's run times rest on the units, so those stay, and the machines' speeds are scaled to them.
    speeds *= np.exp(np.log([pace.unit for pace in kinds.values()] / slowness).mean())
    return dict(zip(names, speeds.tolist(), strict=True)), for_kinds
