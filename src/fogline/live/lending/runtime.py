"""The lending half of a live site: from each signal, through the node, to the rates in force.

Signals that come together are one instant for the policy and one pass over the kernel's classes.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError
from fogline.learning.policy_file import Trained
from fogline.lending.leases import Answer, Ask, Landlord, Tenant
from fogline.lending.remote import CAPACITY
from fogline.live import clock
from fogline.live.lending.layout import Layout, lay_out
from fogline.live.lending.node import Event, Node
from fogline.live.lending.replay import Recorder
from fogline.live.lending.roster import Roster
from fogline.live.lending.shaper import Shaper
from fogline.live.state import State
from fogline.scenario.lending import Emergencies
from fogline.scenario.schema import Scenario
from fogline.study.entrants import Entrant
from fogline.tables.table import label_key

_TICK = 0.02
_CHECK_EVERY, _QUIET = 5.0, 60.0


class Lending:
    rates: NDArray[np.int64]  # in force, in the order of the scenario

    def __init__(
        self, scenario: Scenario, fragment: str | None, entrant: Entrant, state: State, is_dry: bool
    ) -> None:
        self._fragment, self._entrant, self._state = fragment, entrant, state
        self.counts: Counter[str] = Counter()
        self.shaper: Shaper | None = None
        self.on_change: list[Callable[[], None]] = []
        self.on_alarm: list[Callable[[], None]] = []
        self.on_reload: list[Callable[[], None]] = []
        self._changes: dict[str, dict[str, Any]] = state.all("changes")
        self._fed: dict[str, int] = state.all("capacity")
        self._forget_overrides(scenario, is_reload=False)
        self._started = self._now = self._next_flush = clock.now()
        self._flushing: asyncio.Handle | None = None
        self._flushed = asyncio.Event()
        self._recorder = Recorder(state)
        self.roster = Roster(state, self._recorder, self.counts)
        layout, life = lay_out(scenario, fragment, self._changes), secrets.token_hex(8)
        outlives, self._records = bool(layout.shaped) and not is_dry, state.all("leases")
        self._tenants = {name: Tenant(life, outlives) for name in layout.neighbours}
        self.landlords = {
            name: Landlord(life, scenario.lending.lease, self._now, self._records.get(name))
            for name in layout.neighbours
        }
        self._take_up(scenario, layout, state.policy(entrant.policy) if entrant.learns else None)

    def shape_with(self, shaper: Shaper) -> None:
        shaper.check(self.layout)
        shaper.install(self.layout, self.rates, self.node.pool())
        self.shaper = shaper

    def signal(
        self,
        key: str,
        is_on: bool,
        holder: str = "",
        is_retained: bool = False,
        wishes: Mapping[str, int] | None = None,
    ) -> bool:
        """`key` is that of a device's name. `wishes` may give this emergency's priority and extra.

        Gives False for an "on" that is not believed.
        """
        is_believed = self.roster.signal(clock.now(), key, is_on, holder, is_retained, wishes or {})
        if self.roster.news:
            self._flush_soon()
        return is_believed

    def feed_capacity(self, fragment: int, capacity: int) -> None:
        """The rate of its whole uplink."""
        name = self.layout.fragments[fragment].name
        if self._fed.get(name) != capacity:
            self._fed[name] = capacity
            self._state.put("capacity", name, capacity)
            self._flush_soon()

    def change(self, key: str, values: Mapping[str, int]) -> None:
        changes = self._changes | {key: self._changes.get(key, {}) | dict(values)}
        layout = lay_out(self.scenario, self._fragment, changes)
        entry = next(each for each in layout.entries.values() if label_key(each.name) == key)
        if entry.floor is not None and entry.floor > entry.rate:
            raise InputError("floor: must not be above the device's `rate`.")
        self._take_up(self.scenario, layout, self._learned())
        self._changes = changes
        self._state.put("changes", key, changes[key])

    def reload(self, scenario: Scenario) -> None:
        """Take new devices and figures, in place of any changes. A bad scenario changes nothing."""
        layout = lay_out(scenario, self._fragment, {})
        if layout.wiring != self.layout.wiring:
            raise InputError(
                f"{scenario.name}: fragments: a new name, neighbour or interface needs a restart."
            )
        if self.shaper:
            self.shaper.check(layout)
        self._take_up(scenario, layout, self._learned())
        self._forget_overrides(scenario, is_reload=True)
        self.flush()
        for listener in self.on_reload:
            listener()

    def ask(self, name: str) -> Ask:
        ask = self.node.ask(name, self._instant())
        self._enforce()
        return ask

    def hear(self, name: str, answer: Answer) -> None:
        self.node.hear(name, answer, self._instant())
        self._enforce()

    def answer(self, name: str, ask: Ask) -> Answer | None:
        """None if the lenders could not be lowered, or the loan could not be written down."""
        answer = self.node.answer(name, ask, self._instant())
        self._enforce()
        return (
            answer if self._store_leases() and not (self.shaper and self.shaper.is_broken) else None
        )

    def write_off(self, name: str) -> None:
        """The operator vouches that a neighbour's rates are no longer in force."""
        self.landlords[name].outlives = False
        self.flush()

    def flush(self) -> None:
        """Tell the node all the news, and put its rates in force."""
        if self._flushing:
            self._flushing.cancel()
        now, self._flushing, alarms = self._instant(), None, self.counts["emergencies"]
        self.node.play(now, self._capacity_events(now) + self.roster.events(now))
        self._enforce()
        self._store_leases()
        self._next_flush = clock.now() + min(
            2 * (clock.now() - now), 0.05
        )  # which leaves time to take signals in
        self._flushed.set()
        self._flushed = asyncio.Event()
        for listener in self.on_alarm if self.counts["emergencies"] > alarms else ():
            listener()

    async def settled(self) -> None:
        """Wait until every signal so far has had its effect."""
        if self._flushing:
            await self._flushed.wait()

    def rate_of(self, key: str) -> int:
        return self._all_rates.item(self.roster.numbers[key])

    def devices(self) -> dict[str, dict[str, Any]]:
        names = self.layout.city.names
        return {names[number]: self.describe(key) for key, number in self.roster.numbers.items()}

    def describe(self, key: str) -> dict[str, Any]:
        city, roster, number = self.layout.city, self.roster, self.roster.numbers[key]
        priority, extra = roster.open.get(key) or (
            city.priority.item(number),
            city.extra.item(number),
        )
        return {
            "rate": self.rate_of(key),
            "emergency": key in roster.open,
            "fragment": city.fragments[city.fragment.item(number)],
            "role": self.layout.entries[number].role,
            "priority": priority,
            "own_rate": city.rate.item(number),
            "floor": city.floor.item(number),
            "extra": extra,
            "holders": roster.holders(key),
        }

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.roster.tick(now := clock.now())
            if (
                self.roster.news
                or self.node.is_due(now)
                or self._capacities(now) != self.node.capacity
            ):
                self._flush_soon()

    async def look_after(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY * (1 + len(self.rates) / 100))
            self.save(is_busy=True)
            if self.shaper:
                now = clock.now()
                is_early = now < self._started + _QUIET
                await self.shaper.inspect(self.roster.older_than(now - 2) if is_early else None)
                self._enforce()

    def save(self, is_busy: bool = False) -> None:
        self._recorder.write_scenario(self.scenario, self.layout, is_busy)
        if learned := self._learned():
            self._state.keep_policy(learned)

    def _forget_overrides(self, scenario: Scenario, is_reload: bool) -> None:
        """What the user has since declared anew counts for more than what the API said before."""
        declared, before = scenario.document, self._state.all("declared")
        capacities = {
            each.get("name"): each.get("capacity") for each in declared.get("fragments", ())
        }
        if is_reload or declared.get("devices") != before.get("devices"):
            for key in list(self._changes):
                del self._changes[key]
                self._state.put("changes", key, None)
        for name in list(self._fed):
            if capacities.get(name) != before.get("capacities", {}).get(name):
                del self._fed[name]
                self._state.put("capacity", name, None)
        self._state.put("declared", "devices", declared.get("devices"))
        self._state.put("declared", "capacities", capacities)

    def _learned(self) -> Trained | None:
        return self.node.learner.trained() if self.node.learner else None

    def _instant(self) -> float:
        """No two instants share a microsecond, so a replay of the log keeps them apart too."""
        self._now = round(max(clock.now(), self._now + 2e-6), 6)
        return self._now

    def _take_up(self, scenario: Scenario, layout: Layout, earlier: Trained | None) -> None:
        self.node: Node = Node(
            layout, self._entrant, scenario.lending, self._tenants, self.landlords, earlier
        )
        if (
            earlier
            and (learned := self._learned())
            and learned.settings["devices"] != earlier.settings.get("devices")
        ):
            self._state.keep_policy(earlier, "-earlier")
        self.scenario, self.layout, self._rows = scenario, layout, np.array(list(layout.entries))
        self.rates, self._is_new = layout.city.rate[self._rows], True
        self.roster.take_up(layout, scenario.emergencies or Emergencies(), self._instant())
        self.flush()

    def _flush_soon(self) -> None:
        if not self._flushing:
            delay, loop = self._next_flush - clock.now(), asyncio.get_running_loop()
            self._flushing = (
                loop.call_later(delay, self.flush) if delay > 1e-3 else loop.call_soon(self.flush)
            )

    def _enforce(self) -> None:
        self._all_rates = self.node.rates()
        rates = self._all_rates[self._rows]
        self.counts["rate_changes"] += int(np.count_nonzero(rates != self.rates))
        self.rates = rates
        if self.shaper:
            self.shaper.write(self.layout, rates, self.node.pool())
        for listener in self.on_change:
            listener()

    def _capacities(self, now: float) -> list[int]:
        """What each fragment's devices may share."""
        layout, found = self.layout, []
        for number, fragment in enumerate(layout.fragments):
            if (fed := self._fed.get(fragment.name)) is not None:
                found.append(max(fed - sum(layout.reserves[number]), 0))
            else:
                steps = layout.city.capacity[number]
                found.append(int(steps.at(now - self._started)) if steps else layout.own[number])
        return found

    def _capacity_events(self, now: float) -> list[Event]:
        events: list[Event] = []
        for number, capacity in enumerate(self._capacities(now)):
            if self._is_new or capacity != self.node.capacity[number]:
                events.append((CAPACITY, number, 0, capacity))
                self._recorder.capacity(now, self.layout.fragments[number].name, capacity)
        self._is_new = False
        return events

    def _store_leases(self) -> bool:
        for name, landlord in self.landlords.items():
            if landlord.record != self._records.get(name):
                if not self._state.put("leases", name, landlord.record):
                    return False
                self._records[name] = landlord.record
        return True
