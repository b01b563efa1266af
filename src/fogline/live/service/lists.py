"""The lists of both APIs, from what is known of the machines. None waits for a machine or wakes one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fogline.live.placing.members import Member, Way
from fogline.live.placing.runtime import Placing
from fogline.live.servers.survey import Entries, NoAnswer, name_in

_MOST_SHOWN = 100  # models whose details are kept


class Lists:
    def __init__(self, placing: Placing) -> None:
        self._placing, self._catalogue = placing, placing.catalogue
        self._shown: dict[tuple[str, str, bool], dict[str, Any]] = {}

    def knows(self, path: str, members: Sequence[Member]) -> bool:
        servers = (self._catalogue.servers.get(member) for member in members)
        return any(server.entries(way_of(path)) for server in servers if server)

    def answer(self, path: str, members: Sequence[Member]) -> dict[str, Any]:
        servers = {m: self._catalogue.servers[m] for m in members if m in self._catalogue.servers}
        if path == "/api/version":  # clients use what the oldest can do
            versions = (server.inventory.version for server in servers.values())
            return {"version": min(filter(None, versions), key=_in_order, default="0.0.0")}
        if path == "/api/ps":
            loaded = {
                key: entry
                for member, server in servers.items()
                for key, entry in server.loaded.items()
                if self._catalogue.has(member, key, Way.OLLAMA)
            }
            return {"models": list(loaded.values())}
        entries = list(self.entries(way_of(path), members).values())
        return {"models": entries} if path == "/api/tags" else {"object": "list", "data": entries}

    def entries(self, way: Way, members: Sequence[Member]) -> Entries:
        return {
            key: entry
            for member in members
            if (server := self._catalogue.servers.get(member))
            for key, entry in server.entries(way).items()
            if self._catalogue.has(member, key, way)
        }

    async def show(self, key: str, is_verbose: bool) -> dict[str, Any]:
        """Ollama's details of a model: from any machine that is awake, and else the little that is listed."""
        having = [m for m in self._catalogue.servers if self._catalogue.has(m, key, Way.OLLAMA)]
        entry = self.entries(Way.OLLAMA, having)[key]
        which, body = (
            (key, str(entry.get("digest")), is_verbose),
            {"model": name_in(entry), "verbose": is_verbose},
        )
        for member in having:
            if which not in self._shown and member.is_up and member.is_ready:
                with suppress(NoAnswer):
                    if found := (
                        await self._placing.health.surveyor.ask(member, "/api/show", body)
                    )[1]:
                        if is_verbose:  # which holds the whole vocabulary
                            return found
                        self._shown = dict([*self._shown.items(), (which, found)][-_MOST_SHOWN:])
        listed = {name: entry[name] for name in ("details", "modified_at") if name in entry}
        return self._shown.get(which) or listed | {"model_info": {}}


def way_of(path: str) -> Way:
    return Way.OLLAMA if path.startswith("/api/") else Way.OPENAI


def _in_order(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]
