"""From what users write after --policy to the policies that enter a comparison."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import fogline.placement.policies.heuristics  # noqa: F401 (registers the baselines)
from fogline.errors import InputError, quote, suggest
from fogline.learning.policy_file import Trained
from fogline.placement.policies.base import HEURISTICS
from fogline.placement.policies.learners import LEARNERS

Named = str | os.PathLike[str] | Trained
UNTRAINED = "-untrained"


@dataclass(frozen=True)
class Entrant:
    label: str  # its name in results
    policy: str
    learns: bool = False
    trained: Trained | None = None


def placement_names() -> list[str]:
    return [*HEURISTICS, *LEARNERS]


def entrants(named: Iterable[Named]) -> list[Entrant]:
    """A name that is given twice enters once."""
    found: dict[str, Entrant] = {}
    for each in named:
        entrant = _entrant(each)
        label, copies = entrant.label, 1
        while isinstance(each, Trained) and label in found:
            copies += 1
            label = f"{entrant.label}-{copies}"
        found[label] = Entrant(label, entrant.policy, entrant.learns, entrant.trained)
    return list(found.values())


def _entrant(named: Named) -> Entrant:
    if isinstance(named, Trained):
        return Entrant(f"{named.policy}-trained", named.policy, trained=named)
    given = os.fspath(named)
    name = given.strip().lower().replace("_", "-")
    if name in placement_names():
        return Entrant(name, name, learns=name in LEARNERS)
    if name.removesuffix(UNTRAINED) in LEARNERS:
        return Entrant(name, name.removesuffix(UNTRAINED))
    if Path(given).is_file():
        trained = Trained.load(given)
        return Entrant(given, trained.policy, trained=trained)
    if Path(given).suffix or Path(given).parent.name:
        raise InputError(f"{given}: there is no such policy file.")
    raise InputError(f"{quote(given)} is not a policy. {suggest(name, placement_names())}")
