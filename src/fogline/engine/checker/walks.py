"""The items in the engine's heaps, queues and agendas."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fogline.placement.fleet import NONE


def in_heap(shares: Any, root: int) -> Iterator[int]:
    if root != NONE:
        yield int(root)
        for child in queued(shares, [{"head": shares["child"][root]}]):
            yield from (
                in_heap(shares, child) if shares["key"][child] >= shares["key"][root] else ()
            )


def queued(items: Any, queues: Any) -> list[int]:
    found: list[int] = []
    for queue in queues:
        item = queue["head"]
        while item != NONE and len(found) <= len(items):  # a loop then shows as a repeat
            found.append(int(item))
            item = items["next"][item]
    return found


def subjects(agenda: Any) -> list[int]:
    pending = np.setdiff1d(np.arange(agenda.leaves), agenda.unused[agenda.pending :])
    return sorted(agenda.subject[pending].tolist())
