"""Which machines the fleet has: they are added, changed, drained and removed while it runs."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

from fogline.errors import InputError, quote
from fogline.files import read_text
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import KEY_PREFIX, Member, declared_members
from fogline.live.state import State
from fogline.scenario.schema import Scenario
from fogline.tables.table import label_key

_log = logging.getLogger("fogline")
_MEASURED = ("bandwidth", "boot")


def take_keys() -> dict[str, str]:
    """Out of the environment, so that no command or worker inherits them."""
    return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(KEY_PREFIX)}


def members_of(scenario: Scenario, keys: dict[str, str]) -> list[Member]:
    """The declared machines, each with its key."""
    members = declared_members(scenario)
    for member in members:
        where, key = member.key_variable, keys.get(member.key_variable, "")
        if file := member.entry.key_file:
            path = scenario.folder / os.path.expanduser(file.replace("{name}", member.name))
            where, key = str(path), read_text(path, 10_000)
        member.key = key.strip()
        if not (member.key.isascii() and member.key.isprintable() and (member.key or not file)):
            raise InputError(f"{where}: a key must be one line of ASCII.")
    return members


class Membership:
    def __init__(
        self, scenario: Scenario, state: State, dispatcher: Dispatcher, keys: dict[str, str]
    ) -> None:
        self._state, self._dispatcher, self._keys = state, dispatcher, keys
        self.members: dict[str, Member] = {}  # by the key of the name; a Dask cluster adds to it
        self.meet: Callable[[Member], Awaitable[None]]  # for each that joins with a `url`
        self._declared: dict[Member, list[float]] = {}
        self._leaving: dict[Member, asyncio.Task[None]] = {}
        kept, drained = state.all("placement").get("machines", {}), state.all("drained")
        for member in members_of(scenario, keys):
            self._take_in(member)
            member.is_draining = label_key(member.name) in drained
            # A measured figure stands until the user declares another.
            if (known := kept.get(member.name)) and known["declared"] == self._declared[member]:
                vars(member).update({name: known[name] for name in _MEASURED})

    def stored(self) -> dict[str, Any]:
        return {
            member.name: {name: getattr(member, name) for name in _MEASURED}
            | {"declared": declared}
            for member, declared in self._declared.items()
        }

    def drain(self, member: Member, is_draining: bool) -> None:
        if member not in self._leaving and is_draining != member.is_draining:
            _log.info(f"{member.name} {'is draining' if is_draining else 'takes tasks again'}.")
            self._state.put("drained", label_key(member.name), is_draining or None)
            self._dispatcher.tell(Dispatch.drain, member, is_draining)

    def planned(self, scenario: Scenario, uses_dask: bool) -> dict[str, Member]:
        """The machines of a scenario that has changed, if the fleet can follow that."""
        wanted = {label_key(member.name): member for member in members_of(scenario, self._keys)}
        known = self._staying()
        for key in wanted.keys() | known.keys():
            old, new = known.get(key), wanted.get(key)
            is_changed = not (old and new and old.entry == new.entry)
            if is_changed and uses_dask and not all(m.url for m in (old, new) if m):
                raise InputError(
                    f"{scenario.name}: machines: a change to a Dask worker needs a restart."
                )
            if (
                new
                and key in self.members
                and key not in known
                and self.members[key].url != new.url
            ):
                raise InputError(f"{quote(new.name)} is still in use. Try again once it has left.")
        if known and not wanted:
            raise InputError(f"{scenario.name}: machines: the last one cannot be removed.")
        if wanted.keys() != known.keys():
            self._dispatcher.placer.policy.check_may_change()
        return wanted

    def add(self, scenario: Scenario) -> None:
        """The one machine of a scenario."""
        (member,) = members_of(scenario, self._keys)
        if label_key(member.name) in self.members:
            raise InputError(f"name: {quote(member.name)} is taken.")
        self._dispatcher.placer.policy.check_may_change()
        self.change(self._staying() | {label_key(member.name): member})

    def remove(self, member: Member) -> None:
        wanted = {key: each for key, each in self._staying().items() if each is not member}
        if not (member.url and wanted):
            raise InputError(
                f"{quote(member.name)} is the last machine, or has no `url`. Drain it."
            )
        self._dispatcher.placer.policy.check_may_change()
        self.change(wanted)

    def change(self, wanted: dict[str, Member]) -> None:
        """One that is no longer wanted is drained first."""
        joined = [member for key, member in wanted.items() if key not in self.members]
        for key, member in list(self.members.items()):
            if key in wanted:
                self._update(member, wanted[key])
            elif member.is_declared and member not in self._leaving:
                self._dispatcher.tell(Dispatch.drain, member, True)
                self._leaving[member] = self._dispatcher.background.start(self._remove(member))
        for member in joined:
            self._take_in(member)
            member.is_up = True
            _log.info(f"{member.name} has joined.")
        if self.members:
            self._dispatcher.tell(Dispatch.enrol, self.members.values())
        for member in (each for each in joined if each.url):
            self._dispatcher.background.start(self.meet(member))  # type: ignore[arg-type]

    def _staying(self) -> dict[str, Member]:
        return {k: m for k, m in self.members.items() if m.is_declared and m not in self._leaving}

    def _take_in(self, member: Member) -> None:
        self.members[label_key(member.name)] = member
        self._declared[member] = [getattr(member, name) for name in _MEASURED]

    def _update(self, member: Member, new: Member) -> None:
        if leaving := self._leaving.pop(member, None):
            leaving.cancel()
            member.is_draining = False
        member.key = new.key
        if member.entry != new.entry:
            if member.url != new.url:
                self._dispatcher.placer.catalogue.forget(member)
            if new.url and not member.url:
                self._dispatcher.background.start(self.meet(member))  # type: ignore[arg-type]
            declared = [getattr(new, name) for name in _MEASURED]
            changed = _MEASURED if declared != self._declared[member] else ()
            for name in ("entry", "slots", "speed", "declared_speed", "latency", *changed):
                setattr(member, name, getattr(new, name))
            self._declared[member] = declared

    async def _remove(self, member: Member) -> None:
        strays = self._dispatcher.dispatch.strays
        while member.jobs or member.loading or any(m is member for m, _ in strays.values()):
            await asyncio.sleep(0.05)
        del self.members[label_key(member.name)], self._declared[member], self._leaving[member]
        self._state.put("drained", label_key(member.name), None)
        self._dispatcher.tell(Dispatch.enrol, self.members.values())
        _log.info(f"{member.name} has left.")
