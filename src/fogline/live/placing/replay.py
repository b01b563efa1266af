"""The log of a live fleet's tasks, and the scenario that replays it."""

import math
from typing import Any

from fogline.live.placing.members import MODEL_WAYS, Job, Member
from fogline.live.placing.placer import Placer
from fogline.live.state import State, as_text, cell
from fogline.scenario.placement import MAX_RESTRICTED_KINDS
from fogline.scenario.schema import Scenario

_FIRST = ("arrival", "kind", "size", "runtime", "machine", "finish", "delay", "device")
# Version 2 added these. The value is what a row of version 1 gets.
_ADDED = {
    "outcome": "finished",
    "tries": "",
    "asset": "",
    "estimate": "",
    "load": "",
    "first_token": "",
}


class TaskLog:
    def __init__(self, state: State, most_bytes: float) -> None:
        self._log = state.log("tasks.csv", _FIRST, _ADDED, most_bytes)
        self.path = self._log.path

    def add(self, job: Job, now: float, work: float | None) -> None:
        """`work` is its run time at speed 1, if it finished."""
        runtime, of_model = "" if work is None else f"{work:.6f}", ",,,"
        if asking := job.asking:
            estimate = f"{asking.estimate * asking.factor:.6f}" if asking.estimate >= 0 else ""
            first = f"{asking.answer.first_at - job.arrival:.6f}" if asking.answer else ""
            of_model = f"{cell(asking.model.name)},{estimate},{asking.load:.6f},{first}"
        self._log.add(
            f"{job.arrival:.6f},{cell(job.kind)},{job.size:.0f},{runtime},{cell(job.machine)},"
            f"{now:.6f},{now - job.arrival:.6f},{cell(job.device)},{job.outcome},{job.tries},{of_model}"
        )


def measured(
    scenario: Scenario, placer: Placer, log: str | None, workflows: list[dict[str, Any]]
) -> dict[str, Any]:
    """The fleet as a scenario, with the settings that are in force, whose tasks are those of a log."""
    catalogue, given = placer.catalogue, scenario.document.get("placement", {})
    kinds = {
        model.kind(is_embedding): key
        for key, model in catalogue.models.items()
        for is_embedding in (False, True)
        if model.kind(is_embedding) in catalogue.paces
    }
    machines = [_machine(placer, member, kinds) for member in placer.members]
    document: dict[str, Any] = {
        "version": 1,
        "placement": placer.settings.model_dump(include={"beta", "idle_timeout"}) | given,
        "machines": machines,
    }
    if kinds:
        figures = zip(catalogue.models.items(), placer.shape.sizes, catalogue.loads(), strict=False)
        document["assets"] = [
            {"name": as_text(model.name), "memory": f"{size:.0f} B", "load": round(load, 4)}
            for (key, model), size, load in figures
            if key in kinds.values()
        ]
    if log:
        document["tasks"] = {"file": log} | ({"kinds": workflows} if workflows else {})
        if gone := [
            kind
            for kind, key in kinds.items()
            if not any(_has(placer, m, key) for m in placer.members)
        ]:
            document["tasks"]["exclude"] = {"kind": list(map(as_text, gone))}
    return document


def _machine(placer: Placer, member: Member, kinds: dict[str, str]) -> dict[str, Any]:
    """`kinds` are those of models that were asked for, each with its model's key."""
    catalogue, server = placer.catalogue, placer.catalogue.servers.get(member)
    found = {
        "name": member.name,
        "slots": min(member.slots, server.slots.proven)
        if server and server.slots.is_on_trial
        else member.slots,
        "speed": float(f"{member.speed:.4g}"),
        "bandwidth": f"{max(member.bandwidth / 1e6, 1e-6):.6f} Mbit/s",
        "latency": round(member.latency, 6),
        "boot": round(member.boot, 3),
        **member.entry.model_dump(
            include={"kinds", "idle_watts", "busy_watts"}, exclude_defaults=True
        ),
    } | ({"always_on": True} if member.is_always_on else {})
    own = [kind for kind, key in kinds.items() if _has(placer, member, key)]
    if math.isfinite(memory := placer.shape.memory[member.number]) and own:
        found["memory"] = f"{memory:.0f} B"
    named = [each for each in placer.named_kinds if not member.entry.kinds]
    if len(kinds) + len(placer.named_kinds) <= MAX_RESTRICTED_KINDS:
        if own:
            found["speed_for"] = {
                as_text(k): float(f"{catalogue.speed_for(member, k):.4g}") for k in own
            }
        if kinds and (len(own) < len(kinds) or member.entry.kinds):
            found["kinds"] = [*map(as_text, [*own, *named]), *(member.entry.kinds or ())] or [
                "none"
            ]
    return found


def _has(placer: Placer, member: Member, key: str) -> bool:
    return any(placer.catalogue.has(member, key, way) for way in MODEL_WAYS)
