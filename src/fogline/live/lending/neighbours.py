"""Carrying a node's asks to its neighbours over HTTP, one at a time for each."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict

import aiohttp
from pydantic import TypeAdapter

from fogline.lending.leases import Answer
from fogline.live.lending.runtime import Lending

_log = logging.getLogger("fogline")
_ANSWER = TypeAdapter(Answer)
_RENEWALS = 4  # in the time of a lease


class Caller:
    def __init__(
        self, lending: Lending, name: str, http: aiohttp.ClientSession, token: str
    ) -> None:
        self._lending, self._name, self._http = lending, name, http
        self._headers = {"Authorization": f"Bearer {token}"}
        self._due, self._is_called = asyncio.Event(), False
        self._called: object = None  # the state of our lending to it when we last asked it to call
        self.problem: str | None = "not reached yet"
        lending.on_change.append(self._look)

    def call_soon(self) -> None:
        self._is_called = True
        self._due.set()

    async def run(self) -> None:
        while True:
            pause = self._lending.scenario.lending.lease / _RENEWALS
            self._is_called = False
            problem = await self._exchange(2 * pause)
            if problem != self.problem:
                said = f"does not answer: {problem}" if problem else "answers"
                _log.log(
                    logging.WARNING if problem else logging.INFO,
                    f"The neighbour {self._name} {said}.",
                )
            self.problem = problem
            self._due.clear()
            if problem:
                await asyncio.sleep(pause / 4)
            else:
                self._look()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._due.wait(), pause)

    async def leave(self) -> None:
        """Release what is borrowed. The first try may only learn the neighbour's token."""
        tenant = self._lending.node.tenants[self._name]
        for _ in range(2):
            tenant.until = 0.0
            if await self._exchange(1.0) or tenant.told:
                return

    async def _exchange(self, timeout: float) -> str | None:
        """Ask once, and say what went wrong, if anything."""
        lending, name = self._lending, self._name
        if lending.shaper and lending.shaper.is_broken:
            return "it is not asked while our own rates cannot be changed"
        message = asdict(lending.ask(name)) | {
            "fragment": lending.layout.fragments[0].name,
            "call_back": lending.node.should_call(name),
        }
        self._called = lending.node.terms(name)
        try:
            async with self._http.post(
                f"{lending.layout.neighbours[name].url}/v1/leases",
                json=message,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(timeout),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    return f"status {response.status}" + ", so its token differs" * (
                        response.status == 401
                    )
                answer = _ANSWER.validate_json(await response.read())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return str(error)[:200] or "no answer in time"
        lending.hear(name, answer)
        return None

    def _look(self) -> None:
        node, name = self._lending.node, self._name
        if (
            self._is_called
            or node.has_news(name)
            or (node.should_call(name) and node.terms(name) != self._called)
        ):
            self._due.set()
