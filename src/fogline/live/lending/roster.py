"""Which devices are in an emergency: what their signals say, and what the node has been told."""

import logging
from collections import Counter
from collections.abc import Mapping

from fogline.errors import InputError, quote
from fogline.lending.remote import BEGIN, END
from fogline.live.lending.episodes import MAX_HOLDERS, Episode
from fogline.live.lending.layout import Layout
from fogline.live.lending.node import Event
from fogline.live.lending.replay import Recorder
from fogline.live.state import State
from fogline.scenario.lending import Emergencies
from fogline.tables.table import label_key

_MOST_WARNED = 100_000
_log = logging.getLogger("fogline")


class Roster:
    """Devices go by the keys of their names."""

    def __init__(self, state: State, recorder: Recorder, counts: Counter[str]) -> None:
        self._state, self._recorder, self._counts = state, recorder, counts
        self._episodes = {
            key: Episode.restored(kept) for key, kept in state.all("episodes").items()
        }
        self.open: dict[str, tuple[int, int]] = {}  # each emergency's priority and extra, as told
        self.news: dict[str, None] = {}  # the devices that may have changed since
        self._logged = {key for key, each in self._episodes.items() if each.began is not None}
        self.said: list[str] = []  # for the log, once the rates are in force
        self._next_end = 0.0
        self._warned: set[tuple[str, str]] = set()  # devices' holders, since their time was last up

    def take_up(self, layout: Layout, rules: Emergencies, now: float) -> None:
        """For a new node, which has been told nothing."""
        self._layout, self.rules, self.open, self._next_end = layout, rules, {}, 0.0
        self.numbers = {label_key(entry.name): number for number, entry in layout.entries.items()}
        for key in list(self._episodes):
            if key not in self.numbers or not layout.city.borrows[self.numbers[key]]:
                if key in self._logged:
                    self._logged.remove(key)
                    self._recorder.emergency(now, key, None)
                del self._episodes[key]
                self._state.put("episodes", key, None)
        self.news = dict.fromkeys(self._episodes)
        self.tick(now)

    def signal(
        self,
        now: float,
        key: str,
        is_on: bool,
        holder: str,
        is_retained: bool,
        wishes: Mapping[str, int],
    ) -> bool:
        """Gives False for an "on" that is not believed, since its holder's time is up."""
        if is_on and self._layout.entries[self.numbers[key]].role == "lender":
            raise InputError(f"{quote(key)} is a lender, and has no emergencies.")
        episode = self._episodes.setdefault(key, Episode())
        self._advance(key, now)
        if is_on and not episode.has_room(holder):
            raise InputError(f"An emergency has at most {MAX_HOLDERS} holders.")
        self._counts["signals"] += 1
        is_believed = True
        if is_on:
            if is_believed := episode.on(now, holder, is_retained, self.rules.max_duration):
                vars(episode).update(wishes)
            elif not is_retained:
                self._note_ignored(key, holder)
        elif holder in episode.claims:
            episode.off(now, holder, self.rules.hold, self.rules.max_duration)
        else:
            return True
        self.news[key] = None
        self._advance(key, now)
        return is_believed

    def tick(self, now: float) -> None:
        if now >= self._next_end:
            self._next_end = float("inf")
            for key in self._episodes:
                self._advance(key, now)

    def holders(self, key: str) -> list[str]:
        return self._episodes[key].holders if key in self.open else []

    def older_than(self, time: float) -> set[str]:
        """The names of the devices whose emergencies began before then."""
        keys = (key for key in self.open if (self._episodes[key].began or time) < time)
        return {self._layout.city.names[self.numbers[key]] for key in keys}

    def events(self, now: float) -> list[Event]:
        """The news as one instant for the node. It is stored and logged on the way."""
        city, events = self._layout.city, []
        for key in self.news:
            episode, number, wanted = self._episodes[key], self.numbers[key], None
            if episode.began is not None:
                wanted = (
                    city.priority.item(number) if episode.priority is None else episode.priority,
                    city.extra.item(number) if episode.extra is None else episode.extra,
                )
            if wanted != self.open.get(key) or bool(wanted) != (key in self._logged):
                self._recorder.emergency(now, city.names[number], wanted)
                if wanted:
                    self._counts["emergencies"] += key not in self._logged
                    self.said += [f"{city.names[number]} is in an emergency."] * (
                        key not in self._logged
                    )
                    self.open[key] = wanted
                    self._logged.add(key)
                else:
                    self.open.pop(key, None)
                    self._logged.remove(key)
                    self.said.append(f"The emergency of {city.names[number]} has ended.")
                events.append((BEGIN, number, *wanted) if wanted else (END, number, 0, 0))
            self._state.put("episodes", key, episode.stored())
        self.news = {}
        return events

    def _advance(self, key: str, now: float) -> None:
        episode = self._episodes[key]
        if episode.due(self.rules.max_duration) <= now:
            for holder in episode.tick(now, self.rules.max_duration):
                self._counts["expired"] += 1
                self._warned.discard((key, holder))
            self.news[key] = None
        self._next_end = min(self._next_end, episode.due(self.rules.max_duration))

    def _note_ignored(self, key: str, holder: str) -> None:
        self._counts["ignored"] += 1
        if (key, holder) not in self._warned:
            if len(self._warned) > _MOST_WARNED:
                self._warned.clear()
            self._warned.add((key, holder))
            _log.warning(f"{self.why_ignored(key, holder)} It is ignored until it says off.")

    def why_ignored(self, key: str, holder: str) -> str:
        who = f"The holder {quote(holder)}" if holder else "The sensor"
        limit = f"{self.rules.max_duration:g} s"
        return f"{who} of {quote(key)} still says on, past emergencies.max_duration of {limit}."
