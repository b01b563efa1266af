"""Keeping the core's belief of which models each machine holds, for one life of its tables."""

from itertools import islice
from math import inf

import numpy as np

from fogline.live.placing.members import Job, Member
from fogline.live.servers.catalogue import Catalogue
from fogline.placement import remote_rooms
from fogline.placement.core import Hooks
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.room import CANDIDATES


class Memories:
    def __init__(self, fleet: Fleet, hooks: Hooks, origin: float, catalogue: Catalogue) -> None:
        self._fleet, self._hooks, self._origin, self._catalogue = fleet, hooks, origin, catalogue
        self._keys = list(catalogue.models)
        self._users: dict[
            Job | Member, int
        ] = {}  # of assets: tasks, and machines that load one ahead

    def foresee(self, job: Job, factors: dict[Member, float]) -> None:
        column = np.ones(len(self._fleet.slots))
        for member, factor in factors.items():
            column[member.number] = factor
        estimate = job.asking.estimate if job.asking else -1.0
        remote_rooms.foresee(self._fleet, job.ticket, _asset_of(job), estimate, column)

    def note_placed(self, job: Job) -> None:
        remote_rooms.note_placed(self._fleet, job.ticket)

    def next_at(self, member: Member, now: float, most_passed_over: float) -> Job | None:
        """The task that is to start next there, if its model fits. The rule is the engine's."""
        job = first = member.for_slot.first()
        if first is None:
            return None
        if (
            self._hooks.goes_next
            and len(member.for_slot) > 1
            and now - first.passed_at < most_passed_over
        ):
            peers = (
                each
                for each in islice(member.for_slot, CANDIDATES)
                if each.is_urgent == first.is_urgent
            )
            about = self._fleet, self._hooks, now - self._origin
            job = min(peers, key=lambda each: remote_rooms.score_waiter(*about, each.ticket))
        assert job is not None
        if not remote_rooms.fits(self._fleet, member.number, _asset_of(job)):
            return None
        for passed in member.for_slot:
            if passed is job:
                break
            passed.passed_at = min(passed.passed_at, now)
        return job

    def seat(self, job: Job, member: Member, now: float) -> None:
        self._take(job, member, _asset_of(job), now)
        factor = job.asking.factor if job.asking else 1.0
        remote_rooms.note_started(self._fleet, now - self._origin, job.ticket, factor)

    def leave(self, job: Job, member: Member, now: float) -> None:
        self._give_back(job, member)
        job.passed_at = inf
        remote_rooms.note_left(self._fleet, now - self._origin, job.ticket)

    def wishes(self) -> list[tuple[int, str]]:
        """Take the policy's latest: machines' numbers, each with a model's key."""
        room = self._fleet.room
        count, room.wish_count = room.wish_count, 0
        return (
            [
                (machine, self._keys[asset])
                for machine, asset in np.asarray(room.wishes)[:count].tolist()
            ]
            if count
            else []
        )

    def may_load(self, member: Member, key: str) -> bool:
        return remote_rooms.may_load(self._fleet, member.number, self._catalogue.models[key].number)

    def begin_load(self, member: Member, key: str, now: float) -> None:
        self._take(member, member, self._catalogue.models[key].number, now)

    def end_load(self, member: Member) -> None:
        self._give_back(member, member)

    def correct(self, member: Member, now: float) -> None:
        """To what is known to be loaded there."""
        warm = self._catalogue.servers[member].warm
        is_loaded = np.array([key in warm for key in self._keys])
        remote_rooms.correct(self._fleet, now - self._origin, member.number, is_loaded)

    def note_loaded(self, member: Member, key: str) -> set[str]:
        """Gives the keys of all that are believed to be there."""
        copies = np.asarray(self._fleet.room.holdings.copies)[
            member.number :: len(self._fleet.slots)
        ]
        copies["is_new"][self._catalogue.models[key].number] = False
        return {self._keys[asset] for asset in np.flatnonzero(copies["is_held"])}

    def _take(self, user: Job | Member, member: Member, asset: int, now: float) -> None:
        """It fits, unless the machine has just been found to hold less than was thought."""
        if asset != NONE and remote_rooms.fits(self._fleet, member.number, asset):
            remote_rooms.take(self._fleet, now - self._origin, member.number, asset)
            self._users[user] = asset

    def _give_back(self, user: Job | Member, member: Member) -> None:
        if (asset := self._users.pop(user, NONE)) != NONE:
            remote_rooms.give_back(self._fleet, member.number, asset)


def _asset_of(job: Job) -> int:
    return job.asking.model.number if job.asking else NONE
