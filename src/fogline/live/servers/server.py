"""All that is known of one model server. It reads no clock and does no I/O."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from fogline.live.placing.members import Way
from fogline.live.servers.capacity import Capacity
from fogline.live.servers.prefixes import Prefixes
from fogline.live.servers.slots import Slots
from fogline.live.servers.survey import Entries, Inventory, expiry_of, name_in

_SKEW = 5.0  # seconds by which its clock may differ from ours
_REFUSAL, _LONGEST_REFUSAL = 30.0, 1_800.0


class Server:
    def __init__(self, kept: dict[str, Any] | None = None) -> None:
        """`kept` is what `stored` gave."""
        kept = kept or {}
        self.is_surveyed = bool(kept)
        self.inventory = Inventory(**kept.get("inventory", {}))
        self.capacity = Capacity(**kept.get("capacity", {}))
        self.slots = Slots(kept.get("slots", 1))
        self.prefixes: defaultdict[str, Prefixes] = defaultdict(Prefixes)  # by a model's key
        self.loaded: Entries = {}  # as it last said
        self.warm: set[str] = set()  # as believed now
        self._expiries: dict[str, float] = {}  # of those that it listed, and that were used since
        self.changes = 0  # loads that have begun or ended, so that an older list is known as such
        self.loads_from = 0.0  # no load is made ahead before then
        self.tried_at: int | None = kept.get("tried_at")  # the fleet's count of requests
        self._refusals: dict[str, tuple[float, float]] = {}  # until when, and for how long

    def stored(self) -> dict[str, Any]:
        return {
            "inventory": asdict(self.inventory),
            "capacity": asdict(self.capacity),
            "slots": self.slots.proven,
            "tried_at": None if self.tried_at is None else 0,
        }

    def entries(self, way: Way) -> Entries:
        return (self.inventory.ollama if way is Way.OLLAMA else self.inventory.openai) or {}

    def knows_as(self, key: str, name: str) -> bool:
        """Ollama takes any spelling of a name, and llama.cpp any name at all. Others take only their own."""
        inventory = self.inventory
        is_lax = inventory.ollama is not None or (
            inventory.make == "llamacpp" and not inventory.swaps
        )
        return is_lax or not name or name_in((inventory.openai or {}).get(key, {})) == name

    def note_loaded(self, loaded: Entries, now: float) -> None:
        """A model that has gone before its time, while another has come, did not fit beside the rest."""
        gone = [
            key
            for key, expiry in self._expiries.items()
            if key not in loaded and expiry > now + _SKEW
        ]
        has_new = (loaded.keys() | self._expiries.keys()) - self.loaded.keys()
        if self.inventory.swaps:
            if gone and loaded and has_new:
                self.capacity.note_failed([*loaded, max(gone, key=self._size_of)])
            self.capacity.note_fitted(loaded)
        for key in self.prefixes.keys() - loaded.keys():
            del self.prefixes[key]
        expiries = {key: expiry_of(entry) for key, entry in loaded.items()}
        self.loaded, self.warm = loaded, set(loaded)
        self._expiries = {
            key: at if at > now - _SKEW else float("inf") for key, at in expiries.items()
        }

    def note_used(self, key: str, beside: set[str]) -> None:
        """A model has been loaded, and those `beside` it are believed to have stayed."""
        self.warm, self.changes = (self.warm & beside) | {key}, self.changes + 1
        self._expiries[key] = float("inf")

    def note_unloaded(self, key: str) -> None:
        self.warm.discard(key)
        self._expiries.pop(key, None)

    def forget_loaded(self) -> None:
        """It has slept or failed, so what is missing next was not evicted, and its errors are explained."""
        self._refusals = {}
        self.loaded, self.warm, self._expiries = {}, set(), {}
        self.changes += 1

    def refuse(self, key: str, now: float) -> None:
        """It failed at a request that another machine then answered."""
        seconds = (
            min(2 * self._refusals[key][1], _LONGEST_REFUSAL) if key in self._refusals else _REFUSAL
        )
        self._refusals[key] = now + seconds, seconds

    def refuses(self, key: str, now: float) -> bool:
        return key in self._refusals and now < self._refusals[key][0]

    def forgive(self, key: str) -> None:
        self._refusals.pop(key, None)

    def _size_of(self, key: str) -> float:
        return size_in(self.inventory.models.get(key, {}))


def size_in(entry: dict[str, Any]) -> float:
    """A model's bytes as Ollama or llama.cpp lists them, or 0."""
    meta = entry.get("meta")
    size = meta.get("size") if isinstance(meta, dict) else entry.get("size")
    return float(min(size, 1e15)) if isinstance(size, int | float) and size >= 1 else 0.0
