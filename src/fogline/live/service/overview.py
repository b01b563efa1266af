"""All that the dashboard shows, in one answer."""

from collections import deque
from pathlib import Path
from typing import Any

from fogline.live import clock
from fogline.live.placing.members import Job, Member
from fogline.live.service.parts import Parts
from fogline.placement import remote

_STEP, _STEPS = 2.0, 150  # of the history of delays
_MOST_LOANS = 200


class Overview:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        # A time, and a count and a sum each: ordinary tasks' delays, urgent ones', and first tokens'.
        self._delays: deque[list[float]] = deque(maxlen=_STEPS)
        if parts.admission:
            parts.admission.placing.listeners.append(self._note)

    def now(self) -> dict[str, Any]:
        parts, now = self._parts, clock.now()
        found: dict[str, Any] = {
            "name": parts.name or Path(parts.scenario.name).name,
            "note": parts.note,
            "policies": {half: each.label for half, each in parts.policies.items()},
            "problems": list(self._problems()),
        }
        if parts.admission:
            placing = parts.admission.placing
            found["machines"] = list(placing.machines().items())
            found["choices"] = [_choice(now, *each) for each in reversed(placing.placer.choices)][
                :8
            ]
            found["delays"] = [
                [
                    now - time,
                    *(n and total / n for n, total in zip(sums[::2], sums[1::2], strict=True)),
                ]
                for time, *sums in self._delays
                if now - time < _STEP * _STEPS
            ]
        if parts.lending:
            loans = sorted(parts.lending.node.loans(), key=lambda loan: -loan[2])
            found["devices"] = list(parts.lending.devices().items())
            found |= {"loans": loans[:_MOST_LOANS], "loan_count": len(loans)}
        return found

    def _problems(self) -> list[str]:
        connections, failures = self._parts.connections, self._parts.state.failures
        found = [
            f"The neighbour {name} does not answer."
            for name, each in connections.callers.items()
            if each.problem
        ]
        found += ["The broker does not answer."] * bool(
            connections.broker and not connections.broker.is_connected
        )
        return found + [f"{failures:,} writes to the state folder have failed."] * bool(failures)

    def _note(self, job: Job, member: Member, now: float) -> None:
        if not self._delays or now > self._delays[-1][0] + _STEP:
            self._delays.append([now, *[0.0] * 6])
        at = 3 if job.deadline or job.is_rushed else 1
        self._delays[-1][at] += 1
        self._delays[-1][at + 1] += now - job.arrival
        if job.asking and job.asking.answer:
            self._delays[-1][5] += 1
            self._delays[-1][6] += job.asking.answer.first_at - job.arrival


def _choice(
    now: float,
    time: float,
    kind: str,
    device: str,
    member: Member,
    members: list[Member],
    notes: list[float],
    is_trial: bool,
) -> dict[str, Any]:
    """What the core predicted, whichever policy chose."""
    delay, other, rival = notes[remote.DELAY], notes[remote.RIVAL_DELAY], int(notes[remote.RIVAL])
    if is_trial:
        why = "It was tried, to measure its speed."
    elif rival < 0 or other > remote.SHUNNED / 1e3:
        why = "No other machine could take it."
    elif delay < other and notes[remote.RIVAL_LOAD] > notes[remote.LOAD]:
        why = f"It had the model loaded. Next was {members[rival].name}, at {other:.2f} s with a load."
    elif notes[remote.RIVAL_LOAD] > notes[remote.LOAD]:
        why = f"It had the model loaded. {members[rival].name}, at {other:.2f} s, would have had to load it."
    elif delay < 0.99 * other:
        why = f"It would finish first. Next was {members[rival].name}, at {other:.2f} s."
    elif delay <= 1.01 * other:
        why = f"It was as quick as any, such as {members[rival].name}."
    elif notes[remote.WAS_AWAKE] and not notes[remote.RIVAL_IS_AWAKE]:
        why = f"It was awake. {members[rival].name} was quicker, at {other:.2f} s, but asleep."
    else:
        why = (
            f"The policy preferred it, though {members[rival].name} was quicker, at {other:.2f} s."
        )
    why += " It had to be woken." * (not notes[remote.WAS_AWAKE])
    why += " It had to load the model." * (notes[remote.LOAD] > 0)
    return {
        "ago": now - time,
        "kind": kind,
        "device": device,
        "machine": member.name,
        "delay": delay,
        "why": why,
    }
