"""Showing Dask the tasks that wait in fogline, so that it neither closes the cluster nor fails to grow it.

Each has a stand-in of the same kind, which asks for a resource that no worker has, and so never runs.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fogline.live.placing.on_dask.worker import new_key

_MOST, _AT_ONCE = 1_000, 100  # stand-ins in all, and new ones for a kind at each look
_TRIVIAL = 0.01  # seconds. More workers would not hasten such tasks, so few are shown
_RESOURCE = {"a place from fogline": 1}


class Demand:
    def __init__(self, client: Any, pace_of: Callable[[str], float | None]) -> None:
        self._client, self._pace_of = client, pace_of
        self._stand_ins: dict[str, list[Any]] = {}

    def show(self, waiting: Mapping[str, int]) -> None:
        """`waiting` has the count of each kind."""
        room, before, self._stand_ins = _MOST, self._stand_ins, {}
        for kind, count in waiting.items():
            count = min(count, 10) if (self._pace_of(kind) or 1.0) < _TRIVIAL else count
            own = [each for each in before.get(kind, ()) if each.status == "pending"][
                : min(count, room)
            ]
            if keys := [new_key(kind) for _ in range(min(min(count, room) - len(own), _AT_ONCE))]:
                own += self._client.map(int, range(len(keys)), key=keys, resources=_RESOURCE)
            self._stand_ins[kind], room = own, room - len(own)
