"""One request to a model: what to expect of it on each machine, and what its answer teaches."""

from collections.abc import Sequence
from dataclasses import dataclass

from fogline.live.placing.members import Member
from fogline.live.servers.apis import Answer, Figures, Request
from fogline.live.servers.catalogue import Catalogue, Model
from fogline.live.servers.paces import Pace
from fogline.live.servers.server import Server
from fogline.placement.remote import SHUNNED

_STAYING = (
    0.9  # a conversation's run counts for at most this where it was, so that noise does not move it
)
_HOPE = 4.0  # times as quick as the best that is known, a machine that is not known may be
_PATIENCE = (
    100  # requests after which a slow machine is tried again, for each time that it is slower
)
_NEVER = SHUNNED * 1e3  # a factor by which a machine is shunned, however quick it is
_OVERHEAD = 0.05  # seconds that an answer may take beyond what its machine has timed
_REFIT = 0.03  # by this share a machine's pace must have moved, for all speeds to be fitted again


@dataclass(eq=False, slots=True)
class Asking:
    request: Request
    key: str
    model: Model
    pace: Pace

    # Of its latest placing.
    estimate: float = -1.0  # seconds at speed 1, with the whole prompt to read; negative if unknown
    factor: float = 1.0  # the share of that which its machine has to do
    unread: int = 0
    rank: int = 0  # among the requests that its machine was running, from 1
    is_cold: bool = False  # its model was not loaded when it was sent
    began_load: bool = False  # and no other load was under way
    answer: Answer | None = None
    load: float = 0.0  # the seconds for which it waited for that

    @property
    def kind(self) -> str:
        return self.model.kind(self.request.is_embedding)

    def factors(
        self, catalogue: Catalogue, takers: Sequence[Member], erred: Sequence[Member]
    ) -> dict[Member, float]:
        """What its run time is multiplied by on each machine."""
        request, pace, found = self.request, self.pace, {}
        tokens = pace.expected_tokens(request.most_tokens)
        whole = pace.work(tokens, request.size)
        self.estimate = (whole * pace.unit if pace.unit else -1.0) if request.size else 0.0
        for member in takers:
            prefixes = catalogue.servers[member].prefixes.get(self.key)
            kept, goes_on = prefixes.kept(request) if prefixes else (0, False)
            found[member] = min(
                pace.work(tokens, request.size - kept) / whole, _STAYING if goes_on else 1.0
            )
        wanted = [m for m in takers if catalogue.servers[m].knows_as(self.key, request.model)]
        wanted = [member for member in wanted if member not in erred] or wanted
        if request.follows:
            keepers = ((m, catalogue.servers[m].prefixes.get(self.key)) for m in wanted)
            wanted = [
                m for m, each in keepers if each and each.has_response(request.follows)
            ] or wanted
        return {m: factor if m in wanted or not wanted else _NEVER for m, factor in found.items()}

    def settle(self, server: Server, factor: float) -> None:
        """It has been placed, on a machine with this factor."""
        prefixes = server.prefixes.get(self.key)
        self.unread = self.request.size - (prefixes.kept(self.request)[0] if prefixes else 0)
        self.factor = min(factor, 1.0)
        self.model.loading = self.request.loading | (
            {"input": []} if self.request.is_embedding else {}
        )
        if self.request.unloads:
            del self.model.loading["keep_alive"]

    def trial(
        self, catalogue: Catalogue, factors: dict[Member, float], count: int
    ) -> Member | None:
        """An idle machine to try it on: one that is not known, or has long been left as too slow.

        `count` is that of the fleet's requests. A conversation moves only if it might gain by it.
        """
        servers, speeds = catalogue.servers, catalogue.speeds.get(self.kind)
        if not self.request.size or min(factors.values()) < 1 / _HOPE:
            return None
        if not speeds and any(job.kind == self.kind for member in factors for job in member.jobs):
            return (
                None  # its first answer is yet to come, and other models may need the idle machines
            )
        best = max(catalogue.speed_for(member, self.kind) for member in factors)

        def is_due(member: Member) -> bool:
            if (tried_at := servers[member].tried_at) is None:
                return True
            slowness = best / catalogue.speed_for(member, self.kind)
            return self.key in servers[member].warm and count - tried_at > _PATIENCE * slowness

        idle = (
            m for m, factor in factors.items() if factor < SHUNNED and m.is_ready and not m.jobs
        )
        due = [member for member in idle if is_due(member) and member.loading in (None, self.key)]
        return max(due, key=lambda m: (self.key in servers[m].warm, m.speed), default=None)

    def learn(
        self, catalogue: Catalogue, member: Member, seconds: float, now: float
    ) -> tuple[float, bool]:
        """From an answer that took so long. Gives the seconds of its run, and whether beliefs have moved."""
        assert self.answer is not None
        request, pace, server = self.request, self.pace, catalogue.servers[member]
        figures, loads = self.answer.figures(now), self.model.loads
        if not request.size:  # it only loads or unloads its model
            self.load = seconds * self.is_cold
            return seconds - self.load, False
        figures.tokens *= not request.is_embedding
        may_have_waited = self.rank > server.slots.proven and catalogue.finds_slots(member)
        run = self._run(member, figures, seconds, may_have_waited)
        if run is None:
            run = self._guess(catalogue, member, figures, seconds)
        else:
            self._note_run(member, figures, run)
        self.load = (seconds - run) * self.is_cold if figures.load is None else figures.load
        if self.began_load and (figures.load is not None or pace.is_known_on(member.name)):
            self.model.note_load(min(self.load, seconds))
        pace.note_answer(figures.tokens, request.most_tokens)
        server.prefixes[self.key].note(request, self.answer.id)
        believed = catalogue.speeds.get(self.kind, {}).get(member.name)
        has_moved = loads != self.model.loads or not believed
        if (
            has_moved
            or abs(pace.unit / pace.seconds_on(member.name) / (believed or 1) - 1) > _REFIT
        ):
            catalogue.fit_speeds()
            return run, True
        return run, False

    def _run(
        self, member: Member, figures: Figures, seconds: float, may_have_waited: bool
    ) -> float | None:
        """The seconds without any load or wait, if the answer shows them."""
        work, timed = self.pace.work(figures.tokens, self.unread), figures.timed
        if not may_have_waited and (figures.load is not None or not self.is_cold):
            run = max(seconds - (figures.load or 0.0), 0.0)
            if timed is not None:  # a client that is slow to read draws an answer out
                return min(run, 2 * timed + _OVERHEAD)
            if self.pace.is_known_on(member.name):  # as does a load that was not foreseen
                return min(run, 2 * work * self.pace.seconds_on(member.name))
            return run
        if timed is None and figures.writing and figures.tokens:
            timed = figures.writing * work / figures.tokens
        return timed and min(timed, seconds)

    def _note_run(self, member: Member, figures: Figures, run: float) -> None:
        pace, first = self.pace, self.pace.runs.get(member.name)
        if figures.tokens and figures.writing:
            reading = max(run - figures.writing, 0.0)
            pace.note_parts(reading, self.unread, figures.writing, figures.tokens)
        if first and first.is_rough and not self.model.loads:  # this shows how long its load was
            share = pace.work_of(first) / pace.work(figures.tokens, self.unread)
            self.model.note_load(max(first.seconds - run * share, 0.0))
        pace.note_run(member.name, run, figures.tokens, self.unread, False)

    def _guess(
        self, catalogue: Catalogue, member: Member, figures: Figures, seconds: float
    ) -> float:
        pace = self.pace
        pace.load = catalogue.loads()[self.model.number]
        pace.note_run(
            member.name, seconds + pace.load * (not self.is_cold), figures.tokens, self.unread, True
        )
        return min(pace.seconds_on(member.name) * pace.work(figures.tokens, self.unread), seconds)
