"""Tasks that run beside the requests, and end with whoever started them."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

_log = logging.getLogger("fogline")


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(
        self, work: Coroutine[Any, Any, Any], is_awaited: bool = False
    ) -> "asyncio.Task[Any]":
        """Its failure is logged, unless somebody awaits it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(partial(self._ended, is_awaited))
        return task

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=1)

    def _ended(self, is_awaited: bool, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not is_awaited:
            _log.error(f"A background task failed: {error!r}", exc_info=error)
