"""From what users write after --policy to the policies that enter each half of a comparison."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fogline.own.definition import OwnPolicy, is_reference, load

import fogline.lending.policies.baselines  # isort: skip  (each registers its policies, in order)
import fogline.lending.policies.adaptive

import fogline.placement.policies.heuristics  # isort: skip
import fogline.placement.policies.affinity  # isort: skip
import fogline.placement.policies.nearby  # isort: skip
import fogline.placement.policies.planners  # isort: skip
import fogline.placement.policies.adaptive.policy  # noqa: F401
from fogline.compiled.functions import Hook
from fogline.errors import InputError, quote, suggest
from fogline.learning.policy_file import Trained
from fogline.lending.policies.base import HEURISTICS as LENDING_HEURISTICS
from fogline.lending.policies.q_learning import POLICY as Q_LEARNING
from fogline.placement.policies.base import HEURISTICS as PLACEMENT_HEURISTICS
from fogline.placement.policies.learners import LEARNERS as PLACEMENT_LEARNERS
from fogline.placement.sides import RULES

Single = str | os.PathLike[str] | Trained | OwnPolicy
Named = Single | tuple[Single, Single]  # a pair is a lending policy and a placement policy
SIDES = ("local", "always-offload")  # `adaptive`, with that choice made for it
_UNDECORATED = "decorate it with @fogline.placement_policy or @fogline.lending_policy."
UNTRAINED = "-untrained"
HEURISTICS: dict[str, Mapping[str, Any]] = {
    "placement": PLACEMENT_HEURISTICS,
    "lending": LENDING_HEURISTICS,
}
LEARNERS = {"placement": list(PLACEMENT_LEARNERS), "lending": [Q_LEARNING.name]}


@dataclass(frozen=True)
class Entrant:
    label: str  # its name in results
    policy: str
    learns: bool = False
    trained: Trained | None = None
    own: OwnPolicy | None = None
    pair: tuple["Entrant", ...] = ()
    side: str | None = None  # one of SIDES

    @property
    def side_rule(self) -> Hook | None:
        """A built-in's rule for whether a device keeps its task."""
        return RULES[self.side or ("quickest" if self.policy == "adaptive" else "always-offload")]


def names(decision: str) -> list[str]:
    return [*HEURISTICS[decision], *LEARNERS[decision]]


def plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def entrants(
    named: Iterable[Named], decisions: Iterable[str], offloads: bool = False
) -> dict[str, list[Entrant]]:
    """For each of a scenario's halves, the policies that apply to it. A repeat enters once.

    A pair enters "joint" if that is among them, and else each half by itself. `offloads` says
    that devices send tasks though nothing is lent, so that SIDES are policies by themselves.
    """
    fields: dict[str, dict[str, Entrant]] = {decision: {} for decision in decisions}
    for each in _with_all(named, fields):
        found = _entrants(each)
        if offloads and isinstance(each, str) and plain(each) in SIDES:
            found = {"placement": found["joint"].pair[1]}
        if pair := found.get("joint"):
            if "joint" not in fields and pair.pair[1].side:
                raise InputError(
                    f"{quote(pair.pair[1].label)} needs devices that send tasks, in a simulation."
                )
            found = (
                found
                if "joint" in fields
                else dict(zip(("lending", "placement"), pair.pair, strict=True))
            )
        if not found.keys() & fields.keys():
            label, half = next(iter(found.values())).label, next(iter(found))
            raise InputError(
                f"{quote(label)} is a {half} policy, and this scenario has no {half} half."
            )
        for decision in found.keys() & fields.keys():
            entrant, field = found[decision], fields[decision]
            label, copies = entrant.label, 1
            while label in field and (
                entrant.own or field[label].own or isinstance(each, Trained | tuple)
            ):
                copies += 1
                label = f"{entrant.label}-{copies}"
            field[label] = replace(entrant, label=label)
    return {decision: list(field.values()) for decision, field in fields.items()}


def _with_all(named: Iterable[Named], decisions: Iterable[str]) -> Iterator[Named]:
    for each in named:
        if isinstance(each, str) and plain(each) == "all":
            every = (name for half in decisions if half in LEARNERS for name in names(half))
            yield from (name for name in every if name != "plan")  # which needs one from the user
        else:
            yield each


def _pair(lending: Named, placement: Named, given: object) -> dict[str, Entrant]:
    lender = _entrants(lending).get("lending")
    is_side = isinstance(placement, str) and plain(placement) in SIDES
    placer = (
        Entrant(plain(str(placement)), "adaptive", side=plain(str(placement)))
        if is_side
        else _entrants(placement).get("placement")
    )
    if lender is None or placer is None:
        raise InputError(f"{quote(given)}: a pair is LENDING+PLACEMENT, like none+least-allocated.")
    return {"joint": Entrant(f"{lender.label}+{placer.label}", "", pair=(lender, placer))}


def _entrants(named: Named) -> dict[str, Entrant]:
    if isinstance(named, tuple) and len(named) == 2:
        return _pair(*named, named)
    if isinstance(named, Trained):
        return _trained(f"{named.policy}-trained", named)
    if isinstance(named, OwnPolicy):
        return {named.decision: Entrant(named.name, "", own=named)}
    if callable(named):
        raise InputError(f"{getattr(named, '__name__', named)}: {_UNDECORATED}")
    if not isinstance(named, str | os.PathLike):
        raise InputError(f"{quote(named)} is not a policy's name, a file, or a trained policy.")
    given = os.fspath(named)
    name, found = plain(given), {}
    for decision, learners in LEARNERS.items():
        if name in names(decision):
            found[decision] = Entrant(name, name, learns=name in learners)
        elif name.removesuffix(UNTRAINED) in learners:
            found[decision] = Entrant(name, name.removesuffix(UNTRAINED))
    if found:
        return found
    if name in SIDES:
        return _pair("adaptive", name, given)
    if (
        is_reference(given)
        and "+" not in given.rpartition(":")[2]
        and os.path.isfile(given.rpartition(":")[0])
    ):
        if not isinstance(own := load(given), OwnPolicy):
            raise InputError(f"{given}: {_UNDECORATED}")
        return _entrants(own.named(given.rpartition(":")[2]))
    if given.endswith(".py"):
        raise InputError(f"{given}: name the policy in it, as {given}:my_policy.")
    if os.path.isfile(given):
        return _trained(given, Trained.load(given))
    if given.count("+") == 1:
        lending, placement = given.split("+")
        return _pair(lending, placement, given)
    if Path(given).suffix or Path(given).parent.name:
        raise InputError(f"{given}: there is no such policy file.")
    every = [*names("placement"), *names("lending"), *SIDES]
    raise InputError(f"{quote(given)} is not a policy. {suggest(name, every)}")


def _trained(label: str, trained: Trained) -> dict[str, Entrant]:
    if trained.decision not in LEARNERS:
        raise trained.damaged("decision")
    return {trained.decision: Entrant(label, trained.policy, trained=trained)}
