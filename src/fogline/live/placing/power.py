"""Waking machines and putting them to sleep, with the core kept in step with what happened."""

import asyncio
import logging
import shlex
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fogline.errors import printable, quote
from fogline.live import clock
from fogline.live.placing.members import UNKNOWN_BOOT, Member, Way
from fogline.live.placing.placer import Placer

_log = logging.getLogger("fogline")
_POLL = 0.1

Answers = Callable[[Member], Awaitable[bool | None]]
"""Whether a machine answers now; None if there is no way to ask it."""


class Power:
    def __init__(
        self,
        placer: Placer,
        answers: Answers,
        timeout: float,
        is_dry: bool,
        woken: Callable[[Member, str | None], None],
        slept: Callable[[Member], None],
    ) -> None:
        """`woken` hears of the end of each waking, with what went wrong, if anything."""
        self._placer, self._answers, self._woken, self._slept = placer, answers, woken, slept
        self._timeout, self._is_dry = timeout, is_dry
        self._waking: dict[Member, asyncio.Task[None]] = {}
        self._turns: defaultdict[Member, asyncio.Lock] = defaultdict(asyncio.Lock)

    def idle(self) -> list[Member]:
        """Those that are awake past their idle timeout."""
        awake = (m for m in self._placer.members if m.is_awake and not (m.is_dozing or m.loading))
        return [member for member in awake if clock.now() > self._placer.sleeps_at(member)]

    def wake(self, member: Member) -> None:
        """All who wait share one waking."""

        async def waking() -> None:
            async with self._turns[member]:
                problem = (
                    None
                    if member.is_awake or not member.entry.wake
                    else await self._bring_up(member)
                )
            member.is_waking = False
            del self._waking[member]
            if not problem and member in self._placer.members:
                self._placer.believe(member)
                self._stay_awake(member)
            self._woken(member, problem)

        if not member.is_waking and member.number >= 0:
            member.is_waking, self._waking[member] = True, asyncio.create_task(waking())
            member.waking_since = clock.now()
            self._placer.wake(member, clock.now())

    def expect(self, way: Way, kind: str) -> None:
        """A task is on its way. Wake the machine with a free slot that would serve it best."""
        if member := self._placer.best_free(way, kind):
            self.wake(member)

    async def sleep(self, member: Member) -> bool:
        """Gives False if it has tasks, or refused. One with no command may doze off by itself."""
        problem: str | None = "it has tasks"
        if not (member.jobs or member.loading):
            member.is_dozing = True
            try:
                async with self._turns[member]:
                    words = member.entry.sleep
                    problem = await self._run(member, words) if words else None
                    member.is_awake &= bool(problem)
            finally:
                member.is_dozing = False
        if problem:
            _log.info(f"{member.name} stays awake: {problem}.")
            self._stay_awake(member)
        elif member.entry.wake:
            self.note_asleep(
                member, "is put to sleep" if member.entry.sleep else "is left to sleep"
            )
        else:
            self._placer.keep_awake(member, clock.now(), clock.now())
        return not problem

    def note_asleep(self, member: Member, words: str) -> None:
        _log.info(f"{member.name} {words}.")
        member.is_awake = False
        self._slept(member)
        if member.number >= 0:
            self._placer.keep_awake(member, clock.now(), clock.now())

    async def notice_if_awake(self, member: Member) -> None:
        """One that we did not wake must be put to sleep too."""
        is_watched = member.entry.sleep or (member.entry.wake and member.url)
        if is_watched and await self._answers(member) and member in self._placer.members:
            member.is_awake = True
            self._stay_awake(member)

    def _stay_awake(self, member: Member) -> None:
        now, idle = clock.now(), max(self._placer.settings.idle_timeout, 1.0)
        if member.number >= 0:
            self._placer.keep_awake(member, now, max(now + idle, self._placer.sleeps_at(member)))

    async def _bring_up(self, member: Member) -> str | None:
        began, was_asleep = clock.now(), False
        if problem := await self._run(member, member.entry.wake or []):
            return f"it did not wake: {problem}"
        while (answers := await self._answers(member)) is False:
            if clock.now() > began + self._timeout:
                return f"it did not answer within {self._timeout:g} s of waking"
            was_asleep = True
            await asyncio.sleep(_POLL)
        if answers is None:
            await asyncio.sleep(began + member.boot - clock.now())
        elif was_asleep or member.boot == UNKNOWN_BOOT:
            member.boot = clock.now() - began
        _log.info(f"{member.name} is woken, and answers after {clock.now() - began:.1f} s.")
        member.is_awake = True
        return None

    async def _run(self, member: Member, words: list[str]) -> str | None:
        """Run a command, and say what went wrong, if anything."""
        line, quiet = member.command(words), asyncio.subprocess.DEVNULL
        if self._is_dry:
            print(printable(f"{member.name}: would run {shlex.join(line)}"), flush=True)
            return None
        try:
            process = await asyncio.create_subprocess_exec(*line, stdin=quiet, stdout=quiet)
        except (OSError, ValueError) as error:
            return f"{quote(line[0])} cannot be run ({error})"
        try:
            status = await asyncio.wait_for(process.wait(), self._timeout)
        except TimeoutError:
            return f"{quote(line[0])} did not end within {self._timeout:g} s"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
        return f"{quote(line[0])} exited with status {status}" if status else None
