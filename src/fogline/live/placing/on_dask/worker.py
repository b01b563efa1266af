"""One Dask worker as fogline reaches it: measured on meeting, and then given data and tasks."""

import asyncio
import os
import pickle
import sys
import uuid
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

import cloudpickle

from fogline.live import clock
from fogline.live.placing.members import MachineFailed, Member
from fogline.live.placing.on_dask import agent
from fogline.live.placing.on_dask.data import Data

_T = TypeVar("_T")
_PROBES = (32_000, 128_000, 512_000, 2_048_000)
_PROBE_SECONDS = 0.15
_FOR_EVER = 1e6  # seconds, for a timeout of Dask's that must not be the one that counts
_SAME_SPEED = 1.5  # a benchmark this short cannot tell closer speeds apart
_TRIES = 3  # to reach a worker that the scheduler hears from
_URGENT, _COPY = 1, 2  # as Dask's priorities

_own_pace = cache(agent.pace)


class Pickled:
    """It arrives as what it holds."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)

    def __call__(self) -> None:
        raise NotImplementedError("Dask submits only what is callable.")


@cache
def by_value(function: Callable[..., Any]) -> Pickled:
    """One of the agent's."""
    cloudpickle.register_pickle_by_value(agent)
    return Pickled(cloudpickle.dumps(function))


def new_key(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


class Worker:
    def __init__(self, client: Any, address: str, name: str, slots: int, spent: list[Any]) -> None:
        """Dask's futures go into `spent` when they are of no more use, and are let go with the next task.

        Its client sends a batch at most every 10 ms, so a word of their own would hold that task up.
        """
        self.spent = spent
        self.client, self.address, self.name, self.slots = client, address, name, slots
        self.member: Member | None = None
        self.gone: asyncio.Future[str] = (
            asyncio.get_running_loop().create_future()
        )  # with the reason
        self.is_running = True  # and not paused, or retiring
        self.last_seen = 0.0  # by the scheduler's clock
        self.unheard = self.silence = 0.0  # seconds since that changed, and since any sign of life
        self.holdings: dict[Data, None] = {}
        self.rates_from: dict[str, float] = {}  # bit/s from other workers, by their names
        self.fetching = asyncio.Lock()
        self.is_reclaiming = False

    def lose(self, why: str) -> None:
        if not self.gone.done():
            self.gone.set_result(why)

    async def unless_gone(self, job: Awaitable[_T]) -> _T:
        doing: asyncio.Future[Any] = asyncio.ensure_future(job)
        try:
            await asyncio.wait([doing, self.gone], return_when=asyncio.FIRST_COMPLETED)
            if not doing.done():
                raise MachineFailed(self.gone.result())
            if doing.cancelled():  # by Dask, whose error for that is asyncio's
                raise OSError("Dask has cancelled it")
            return doing.result()
        finally:
            doing.cancel()

    async def ask(self, function: Callable[..., _T], *args: Any) -> _T:
        """Call one of the agent's functions there."""
        answers = await self.unless_gone(
            self.client.run(by_value(function), *args, workers=[self.address])
        )
        return answers[self.address]

    async def meet(self, patience: float) -> float:
        """Its speed, once it has shown that it can run our code."""
        ours = tuple(sys.version_info[:2])
        needs = f"It needs Python {ours[0]}.{ours[1]}, as here"
        try:
            async with asyncio.timeout(patience):
                version, pace = await self.ask(agent.greet)
                await self._time(b"")
        except MachineFailed:
            raise
        except OSError as error:
            raise MachineFailed(f"it cannot be reached ({str(error) or 'no answer'})") from None
        except Exception as error:
            raise MachineFailed(f"it cannot run our code ({error!r}). {needs}") from None
        if tuple(version) != ours:
            raise MachineFailed(f"it has Python {version[0]}.{version[1]}. {needs}")
        speed = _own_pace() / pace
        return 1.0 if 1 / _SAME_SPEED < speed < _SAME_SPEED else speed

    async def measure(self, alone: asyncio.Lock) -> tuple[float, float]:
        """Its round trip and its bandwidth. Large probes take turns, since they share our link."""
        latency = min([await self._time(b"") for _ in range(3)])
        size, seconds = _PROBES[0], await self._time(os.urandom(_PROBES[0]))
        for larger in _PROBES[1:]:
            if seconds > _PROBE_SECONDS + latency:
                break
            async with alone:
                size, seconds = larger, await self._time(os.urandom(larger))
        return latency, 8 * size / max(seconds - latency, seconds / 4)

    async def send(self, values: list[Any]) -> list[Any]:
        """Straight to it. Gives Dask's futures. One whose GIL is held may take long to greet us."""
        failures = 0
        while True:
            named = {new_key("argument"): value for value in values}
            try:
                sent = await self.unless_gone(
                    self.client.scatter(named, [self.address], direct=True, timeout=_FOR_EVER)
                )
                return [sent[key] for key in named]
            except (OSError, KeyError) as error:  # the latter if the scheduler has just let it go
                if (failures := failures + (self.unheard < 1)) == _TRIES:
                    raise MachineFailed(f"{self.address} cannot be reached ({error})") from None
                await asyncio.sleep(0.1)

    def copy(self, future: Any) -> Any:
        """Have Dask bring another worker's result here, under a key of its own."""
        return self.client.submit(
            bytes, future, key=new_key("copy"), workers=[self.address], priority=_COPY
        )

    def submit(self, key: str, is_urgent: bool, *args: Any) -> Any:
        self.spent.clear()
        pin = {"workers": [self.address], "priority": _URGENT * is_urgent}
        return self.client.submit(by_value(agent.enter), key, *args, key=key, **pin)

    async def _time(self, content: bytes) -> float:
        began = clock.now()
        await self.send([content])
        return clock.now() - began
