"""What an executor hands back: futures whose results may still be on their workers, and shared values."""

import concurrent.futures
import operator
import pickle
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from fogline.live.placing.on_dask.data import Arguments, Data
from fogline.live.placing.on_dask.packing import reduce_to

_T = TypeVar("_T")
ON_WORKER: Any = object()  # in place of a result that has yet to be fetched
_starting = threading.Lock()


class Shared:
    """As an argument, it stands for some data, which is sent to each worker at most once."""

    def __init__(self, data: Data, arguments: Arguments) -> None:
        self._data, self._arguments = data, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to(self._data, self._arguments)


class Future(concurrent.futures.Future[_T]):
    """As an argument, it stands for its result. That is fetched only when somebody wants it here."""

    def __init__(
        self,
        kind: str,
        arguments: Arguments,
        fetch: Callable[["Future[_T]"], concurrent.futures.Future[bytes]],
    ) -> None:
        super().__init__()
        self.kind, self._arguments, self._fetch = kind, arguments, fetch
        self.data: Data | None = Data()  # until its value is here
        self.release: Callable[[], Any] = lambda: None  # of its hold on that
        self.is_wanted = self.is_read = self._was_told = False  # here, and by another task
        self._lingering, self._value, self._loading = (
            weakref.ref(self.data),
            ON_WORKER,
            threading.Lock(),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        self.is_read, data = True, self.data or self._lingering()
        if data is None or (self.done() and self.exception()):  # which `result` then raises
            return operator.getitem, ([self.result()], 0)
        return reduce_to(data, self._arguments)

    def result(self, timeout: float | None = None) -> _T:
        self.is_wanted, began = True, time.monotonic()
        if (value := super().result(timeout)) is not ON_WORKER:
            return value
        if self._value is ON_WORKER:
            left = None if timeout is None else max(timeout - (time.monotonic() - began), 0)
            self.take(self._fetch(self).result(left))
        return self._value

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """A callback is taken to want the result, so that it need not wait for it."""
        self.is_wanted = True
        super().add_done_callback(fn)

    def on_cancel(self, fn: Callable[[], object]) -> None:
        super().add_done_callback(lambda future: future.cancelled() and fn())

    def take(self, content: bytes) -> Any:
        """Its value from its pickle. Workers then keep a copy only for a while."""
        with self._loading:
            if self._value is ON_WORKER:
                self._value, self.data = pickle.loads(content), None
                self.release()
        return self._value

    def may_start(self) -> bool:
        """Mark it as running, unless it was cancelled. Those who wait hear of that just once."""
        with _starting:
            if self.running():
                return True
            self._was_told = self._was_told or not self.set_running_or_notify_cancel()
            return not self._was_told
