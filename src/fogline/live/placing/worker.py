"""One Dask worker as fogline reaches it: measured on meeting, then sent tasks."""

import asyncio
import os
import pickle
import socket
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import cloudpickle
from distributed.comm import connect, get_address_host_port
from distributed.core import clean_exception
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from fogline.live import clock
from fogline.live.placing import agent
from fogline.live.placing.members import Carrier, MachineFailed, Member, Verdict

_INLINE = 16_000  # bytes; a smaller input goes with the word to run
_PROBES = (32_000, 128_000, 512_000, 2_048_000)
_PROBE_SECONDS = 0.15
_FOR_EVER = 1e6  # seconds, for a timeout of Dask's that must not be the one that counts
_SAME_SPEED = 1.5  # a benchmark this short cannot tell closer speeds apart


@cache
def _installer() -> bytes:
    cloudpickle.register_pickle_by_value(agent)
    return cloudpickle.dumps(agent.install)


_own_pace = cache(agent.pace)


class Worker:
    def __init__(self, address: str, security: Mapping[str, Any], patience: float) -> None:
        self.address, self._security, self._patience = address, security, patience
        self.beat = min(patience / 10, 0.5)  # seconds between two signs of life
        self._signs = 0  # of life, so far
        self._idle: list[Any] = []
        self._busy: set[Any] = set()
        self._pulse: asyncio.Task[None] | None = None

    async def meet(self) -> tuple[str, int, float]:
        """Its name, slots and speed, once it has shown that it can deliver a result."""
        answer = await self.ask({"op": "run", "function": _installer()})
        if answer.get("status") != "OK":
            raise MachineFailed(
                f"it cannot run our code ({answer.get('exception_text')}). It needs Python"
                f" {sys.version_info.major}.{sys.version_info.minor}, as here"
            )
        facts, self._pulse = answer["result"], asyncio.create_task(self._feel_pulse())
        speed = _own_pace() / facts["pace"]
        return (
            facts["name"],
            facts["slots"],
            1.0 if 1 / _SAME_SPEED < speed < _SAME_SPEED else speed,
        )

    async def measure(self, alone: asyncio.Lock) -> tuple[float, float]:
        """Its round trip and its bandwidth. Large probes take turns, since they share our link."""
        latency = min([await self._time(b"") for _ in range(3)])
        size, seconds = _PROBES[0], await self._time(os.urandom(_PROBES[0]))
        for larger in _PROBES[1:]:
            if seconds > _PROBE_SECONDS + latency:
                break
            async with alone:
                size, seconds = larger, await self._time(os.urandom(larger))
        await self._time(b"")
        return latency, 8 * size / max(seconds - latency, seconds / 4)

    async def ask(self, message: dict[str, Any]) -> Any:
        """Wait for the answer until the worker has given no sign of life for the patience.

        Silence is counted in beats, so time for which this process itself stood still is no part of it.
        """
        line, beats = Line(self), 0
        asking = asyncio.ensure_future(line.exchange(message))
        try:
            while beats * self.beat < self._patience:
                signs = self._signs
                if (await asyncio.wait([asking], timeout=self.beat))[0]:
                    answer = asking.result()
                    line.give_back()
                    return answer
                beats = beats + 1 if self._signs == signs else 0
            raise MachineFailed(f"it was silent for {self._patience:g} s")
        finally:
            asking.cancel()
            line.drop()

    def close(self) -> None:
        if self._pulse:
            self._pulse.cancel()
        for comm in (*self._idle, *self._busy):
            comm.abort()
        self._idle, self._busy = [], set()

    async def _connect(self) -> Any:
        """A worker whose GIL is held takes long to greet us, but its kernel accepts at once."""
        connecting = asyncio.ensure_future(connect(self.address, _FOR_EVER, **self._security))
        try:
            while not (await asyncio.wait([connecting], timeout=self._patience))[0]:
                await self._check_port()
            comm = connecting.result()
        except OSError as error:
            raise MachineFailed(f"{self.address} cannot be reached ({error})") from None
        finally:
            connecting.cancel()
        comm.allow_offload = False  # a task is one frame of bytes, so a thread would gain nothing
        agent.wait_for_reader(comm)
        return comm

    async def _check_port(self) -> None:
        try:
            async with asyncio.timeout(self._patience):
                _, writer = await asyncio.open_connection(*get_address_host_port(self.address))
        except (OSError, ValueError) as error:
            raise MachineFailed(
                f"{self.address} cannot be reached ({str(error) or 'no answer'})"
            ) from None
        writer.close()

    async def _feel_pulse(self) -> None:
        """Where no pulse can be had, the worker's answers are its only signs of life."""
        while True:
            with suppress(OSError, MachineFailed, AttributeError):
                comm = await self._connect()
                try:
                    await comm.write({"op": "fogline-pulse", "every": self.beat, "reply": False})
                    raw = socket.socket(fileno=socket.dup(comm.stream.socket.fileno()))
                finally:
                    comm.abort()
                with raw:
                    raw.setblocking(False)
                    while await asyncio.get_running_loop().sock_recv(raw, 4096):
                        self._signs += 1
            await asyncio.sleep(self._patience / 3)

    async def _time(self, content: bytes) -> float:
        began = clock.now()
        await self.ask({"op": "fogline-hold", "task": to_serialize(content)})
        return clock.now() - began


class Line:
    """A connection to a worker, for one task or question. One that breaks is made anew."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._comm: Any = None

    async def open(self, is_new: bool = False) -> None:
        if self._comm is None:
            worker = self._worker
            self._comm = (
                worker._idle.pop() if worker._idle and not is_new else await worker._connect()
            )
            worker._busy.add(self._comm)

    async def exchange(self, message: dict[str, Any], again: dict[str, Any] | None = None) -> Any:
        """`again` is what to send on a new connection, if that differs."""
        for is_second in (False, True):
            await self.open(is_second)
            try:
                await self._comm.write((is_second and again) or message)
                answer = await self._comm.read()
            except OSError:
                self.drop()
                await self._worker._check_port()
                continue
            if answer is None:  # to a word that it does not know
                raise MachineFailed("its worker has started anew")
            self._worker._signs += 1
            return answer
        raise MachineFailed("its connections break")

    def give_back(self) -> None:
        self._worker._busy.discard(self._comm)
        self._worker._idle.append(self._comm)
        self._comm = None

    def drop(self) -> None:
        if self._comm is not None:
            self._worker._busy.discard(self._comm)
            self._comm.abort()
            self._comm = None


class RemoteTraceback(Exception):
    """The cause of an exception whose own traceback was too long to send."""


class Call(Carrier):
    """The carrier of a function and its arguments."""

    may_repeat = True

    def __init__(
        self,
        workers: Mapping[Member, Worker],
        task: bytes,
        may_start: Callable[[], bool] = lambda: True,
    ) -> None:
        self._workers, self._task, self._may_start = workers, task, may_start
        self.machine = ""  # of its latest attempt
        self._name = uuid.uuid4().hex
        self._line: Line | None = None

    @staticmethod
    def pack(function: Callable[..., Any], args: Any, kwargs: Any) -> bytes:
        return dumps((function, args, kwargs))

    @staticmethod
    def unpack(answer: dict[str, Any]) -> Any:
        """The function's result, or its exception."""
        if "result" in answer:
            return pickle.loads(answer["result"])
        _, error, traceback = clean_exception(**answer)
        if traceback is None:
            error.__cause__ = RemoteTraceback(f"\n{answer.get('traceback_text')}")
        raise error.with_traceback(traceback)

    async def upload(self, member: Member, makes_sure: bool) -> bool:
        if (worker := self._workers.get(member)) is None:
            raise MachineFailed("its worker has gone")
        self._line = Line(worker)
        await self._line.open()
        self._is_held = makes_sure or len(self._task) > _INLINE
        if self._is_held:
            await self._line.exchange({"op": "fogline-hold", "task": to_serialize(self._task)})
        return self._is_held

    async def run(self, member: Member) -> dict[str, Any]:
        assert self._line is not None
        if not self._may_start():
            raise asyncio.InvalidStateError("cancelled")
        self.machine, word = member.name, {"op": "fogline-run", "name": self._name}
        inline = {} if self._is_held else {"task": self._task}
        answer = await self._line.exchange(word | inline, word | {"task": to_serialize(self._task)})
        self._line.give_back()
        return answer

    def judge(self, answer: dict[str, Any]) -> Verdict:
        return Verdict.DONE if "result" in answer else Verdict.TASK_ERRED

    def let_go(self) -> None:
        if self._line:
            self._line.drop()
