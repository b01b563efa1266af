"""Accepting clients, so that however many connect and whatever they do, there is room for one more.

An alarm must always be heard. So a connection that sends no whole request is soon closed, and when
the process is short of files, a new connection takes the place of the one that has been idle longest.
"""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from fogline.live import clock
from fogline.live.background import Background

PATIENCE = 10.0  # seconds for a request's headers to come, and again for a body of JSON
_MOST_FILES = 65_536
_OWN_FILES = 128  # for the state, the broker, the kernel and the like
_AT_A_TIME = 16  # connections accepted, before those that are open get their turn
_SHORT_OF = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def most_connections() -> int:
    """Take all the files that the process may have. Each client may need a second, to a machine."""
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return _MOST_FILES // 2
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(wanted, soft), hard))
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MOST_FILES)
    return max((files - _OWN_FILES) // 2, 8)


class Client:
    """One connection. A request finds it as `scope["state"]["client"]`."""

    def __init__(self, accepted: socket.socket) -> None:
        self.socket = accepted
        self.transport: Any = None  # once any handshake for TLS is over
        self.has_task = False  # one that was admitted, so it is never closed to make room
        self.requests: set[asyncio.Task[Any]] = set()  # that are under way
        self.is_closed = asyncio.Event()

    @property
    def is_being_answered(self) -> bool:
        return bool(self.transport and self.transport.get_write_buffer_size())

    def dismiss(self) -> None:
        for request in self.requests:
            request.cancel()  # it then closes the connection itself, and writes nothing after that
        if self.transport is None:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
        elif not self.requests:
            self.transport.abort()


class Clients:
    def __init__(self, app: ASGIApp, most: int) -> None:
        self._app, self._most = app, most
        self._idle: dict[Client, float] = {}  # since when, the longest first
        self._busy: dict[Client, None] = {}
        self._background = Background()

    def accept(self, listener: socket.socket, protocol: Any, tls: Any, **arguments: Any) -> None:
        """`protocol` is the class that speaks HTTP, and `arguments` are what it takes."""
        forget = self._forget

        class Watched(protocol):  # type: ignore[misc]
            def connection_made(self, transport: Any) -> None:
                self.app_state["client"].transport = transport
                super().connection_made(transport)

            def connection_lost(self, error: Exception | None) -> None:
                super().connection_lost(error)
                forget(self.app_state["client"])

        def new_protocol(client: Client) -> Any:
            return Watched(**arguments, app_state={"client": client})

        listener.setblocking(False)
        self._background.start(self._accept(listener, new_protocol, tls))
        self._background.start(self._close_the_idle())

    async def stop(self) -> None:
        """Accept no more. Requests that are under way go on."""
        await self._background.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client: Client = scope["state"]["client"]
        request = asyncio.current_task()
        assert request is not None
        client.requests.add(request)
        if self._idle.pop(client, None) is not None:
            self._busy[client] = None
        try:
            if client.transport.is_closing():
                raise asyncio.CancelledError
            await self._app(scope, receive, send)
        except (
            asyncio.CancelledError
        ):  # for room, or at a stop, which is said once for all requests
            client.transport.abort()
            await client.is_closed.wait()
        finally:
            client.requests.remove(request)
            if not client.requests and client in self._busy:
                del self._busy[client]
                self._idle[client] = clock.now()

    async def _accept(
        self, listener: socket.socket, new_protocol: Callable[[Client], Any], tls: Any
    ) -> None:
        loop = asyncio.get_running_loop()

        async def greet(client: Client) -> None:
            try:
                await loop.connect_accepted_socket(
                    lambda: new_protocol(client), client.socket, ssl=tls
                )
            except OSError:
                client.socket.close()
                self._forget(client)

        for number in count():
            try:
                accepted, _ = await loop.sock_accept(listener)
            except OSError as error:
                if error.errno in _SHORT_OF:
                    self._make_room()
                await asyncio.sleep(0.01)
                continue
            if len(self._idle) + len(self._busy) >= self._most:
                self._make_room()
            self._idle[client := Client(accepted)] = clock.now()
            self._background.start(greet(client))
            if number % _AT_A_TIME == 0:
                await asyncio.sleep(0)

    def _make_room(self) -> None:
        """One that is still being sent its answer is the last to go."""
        idle = (client for client in self._idle if not client.is_being_answered)
        stuck = (client for client in self._busy if not client.has_task)
        if client := next(chain(idle, stuck, self._idle), None):
            client.dismiss()
            self._idle.pop(client, None)
            self._busy.pop(client, None)

    async def _close_the_idle(self) -> None:
        while True:
            await asyncio.sleep(1)
            long_ago = clock.now() - PATIENCE
            for client in [each for each, since in self._idle.items() if since < long_ago]:
                if not client.is_being_answered:
                    client.dismiss()

    def _forget(self, client: Client) -> None:
        self._idle.pop(client, None)
        self._busy.pop(client, None)
        client.is_closed.set()
