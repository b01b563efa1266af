"""What is known of the large values that tasks read. Dask's workers hold them, and not fogline.

Each copy has a key of its own, since Dask would drop a second replica that no task it knows of needs.
"""

import asyncio
import threading
import zlib
from collections import OrderedDict
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from fogline.live import clock

if TYPE_CHECKING:
    from fogline.live.placing.on_dask.call import Call
    from fogline.live.placing.on_dask.worker import Worker

_COMPARED = 100_000  # bytes; from here up, equal arguments are taken for one
_FEW, _MOST_BYTES = 8, 512e6  # that linger after one use, and in all
_BRIEFLY, _LONG = 60.0, 600.0  # seconds for which one lingers after one use, and after more


class Data:
    """An argument, whose `content` is here, or a task's result, which its `maker` can make again."""

    def __init__(self, content: bytes | None = None, is_shared: bool = False) -> None:
        self.content, self.size = content, len(content or b"")
        self.is_shared = is_shared  # workers hold it unpickled
        self.maker: Call | None = None
        self.making: asyncio.Task[None] | None = None  # its maker's latest run
        self.outcome = ""  # once it is made: "result", "none" or "error"
        self.copies: dict[Worker, Any] = {}  # Dask's futures
        self.readers: dict[Call, None] = {}  # that have yet to end
        self.placed: dict[Call, None] = {}  # those of them that have been placed
        self.since = float("inf")  # the arrival of the first task whose result leads to it
        self.uses = 0
        self._holds = 0

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        """With its last hold, Dask may forget it."""
        self._holds -= 1
        for worker in list(self.copies) * (not self._holds):
            self.drop(worker)

    def add(self, worker: "Worker", future: Any) -> None:
        if self._holds and not worker.gone.done():
            self.copies[worker], worker.holdings[self] = future, None

    def drop(self, worker: "Worker") -> None:
        worker.spent.append(self.copies.pop(worker))
        del worker.holdings[self]


class Arguments:
    """Finds the large arguments that are equal, and keeps the latest for a while in case they come again."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[tuple[int, int], Data] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._lingering: tuple[OrderedDict[Data, float], ...] = (OrderedDict(), OrderedDict())
        self._bytes = 0

    def find(self, content: bytes) -> Data:
        """On any thread."""
        if len(content) < _COMPARED:
            return Data(content)
        key = len(content), zlib.crc32(content)
        with self._lock:
            if (found := self._known.get(key)) is None or found.content != content:
                found = self._known[key] = Data(content)
        return found

    def linger(self, data: Data) -> None:
        if data.size < _COMPARED or data.is_shared:
            return
        if not any(each.pop(data, None) for each in self._lingering):
            data.hold()
            self._bytes += data.size
        is_reused = data.uses > 1
        self._lingering[is_reused][data] = clock.now() + (_LONG if is_reused else _BRIEFLY)
        self.expire()

    def expire(self) -> None:
        once, now = self._lingering[0], clock.now()
        for each in self._lingering:
            while each and (
                next(iter(each.values())) < now
                or len(once) > _FEW
                or (self._bytes > _MOST_BYTES and len(each) > 1)
            ):
                data, _ = each.popitem(last=False)
                self._bytes -= data.size
                data.release()
