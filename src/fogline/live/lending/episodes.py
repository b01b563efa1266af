"""From one device's signals to its emergencies. It reads no clock.

Sensors stick, repeat themselves and are replayed by brokers. So whoever says "on" holds an emergency
open for `max_duration` at most, and must then say "off", or be quiet for as long again, before it
is believed. Each holder has its own time, so a forgotten drill takes nothing from a real alarm.
"""

from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import Any, Self

MAX_HOLDERS = 16
SENSOR = ""  # the holder that a device's own signals stand for


@dataclass
class Claim:
    """One holder's "on"."""

    since: float | None  # None once its time is up
    heard: float  # its latest "on"


@dataclass
class Episode:
    began: float | None = None  # None outside an emergency
    held_until: float = 0.0  # the end of the hold that follows an "off"
    claims: dict[str, Claim] = field(default_factory=dict)
    priority: int | None = None
    extra: int | None = None

    @classmethod
    def restored(cls, kept: dict[str, Any]) -> Self:
        if "claims" in kept:
            claims = {name: Claim(**each) for name, each in kept["claims"].items()}
            return replace(cls(**kept), claims=claims)
        # In version 1 of the state all holders shared the emergency's time.
        claims = {name: Claim(kept["began"], kept["heard_on"]) for name in kept["holders"]}
        return cls(kept["began"], kept["ends"] or 0.0, claims, kept["priority"], kept["extra"])

    def stored(self) -> dict[str, Any] | None:
        return asdict(self) if self.began is not None or self.claims else None

    @property
    def holders(self) -> list[str]:
        """Those who hold it open."""
        return [name for name, claim in self.claims.items() if claim.since is not None]

    def has_room(self, holder: str) -> bool:
        return holder in (SENSOR, *self.claims) or len(self.holders) < MAX_HOLDERS

    def on(self, now: float, holder: str, is_retained: bool, max_duration: float) -> bool:
        """Gives whether the holder now holds an emergency open."""
        claim = self.claims.get(holder)
        if claim and is_retained:
            return claim.since is not None
        if claim is None or (claim.since is None and now - claim.heard >= max_duration):
            self._forget_the_stuck()
            claim = self.claims[holder] = Claim(now, now)
            if self.began is None:
                self.began, self.held_until, self.priority, self.extra = now, 0.0, None, None
        claim.heard = now
        return claim.since is not None

    def off(self, now: float, holder: str, hold: float, max_duration: float) -> None:
        claim = self.claims.pop(holder, None)
        if claim and claim.since is not None:
            self.held_until = max(self.held_until, min(now + hold, claim.since + max_duration))

    def due(self, max_duration: float) -> float:
        """When `tick` will next have something to do, unless more is heard."""
        if self.began is None:
            return inf
        ends = (
            each.since + max_duration for each in self.claims.values() if each.since is not None
        )
        return min(ends, default=self.held_until)

    def tick(self, now: float, max_duration: float) -> list[str]:
        """End what has had its time. Gives the holders whose time was up before they said "off"."""
        expired = []
        for name, claim in self.claims.items():
            if claim.since is not None and now >= claim.since + max_duration:
                claim.since = None
                expired.append(name)
        if not self.holders and now >= self.held_until:
            self.began = None
        return expired

    def _forget_the_stuck(self) -> None:
        """Clients name the holders, so only the latest few whose time is up are remembered."""
        stuck = [name for name, c in self.claims.items() if c.since is None and name != SENSOR]
        for name in stuck[:-MAX_HOLDERS]:
            del self.claims[name]
