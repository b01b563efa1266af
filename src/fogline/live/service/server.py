"""Listening, and stopping in good order."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from fogline.errors import InputError, quote
from fogline.live.background import Background
from fogline.live.service.app import new_app
from fogline.live.service.clients import Clients, most_connections
from fogline.live.service.guard import Guard, is_loopback
from fogline.live.service.parts import Options, Parts, running

GRACE = 30  # seconds for which running requests may go on after SIGTERM
_SHORTEST_TOKEN = 16
_log = logging.getLogger("fogline")

Companion = Callable[[Parts, str], Awaitable[None]]
"""Runs beside the service, and is given its address."""


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8470
    certificate: Path | None = None
    key: Path | None = None


class _Server(uvicorn.Server):
    """uvicorn speaks HTTP, on the connections that `Clients` accepts."""

    async def serve_on(self, listener: socket.socket, clients: Clients) -> None:
        self._listener, self._clients, config = listener, clients, self.config
        shared = {"config": config, "server_state": self.server_state}
        clients.accept(listener, config.http_protocol_class, config.ssl, **shared)
        await self.serve([])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._clients.stop()
        await super().shutdown([self._listener])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, before the interface is restored."""
        yield


def check_tokens(options: Options, host: str) -> None:
    tokens = [options.token or "", *filter(None, [options.client_token])]
    if not is_loopback(host) and min(map(len, tokens)) < _SHORTEST_TOKEN:
        raise InputError(
            f"{quote(host)} can be reached from other machines, so it needs a token of at"
            f" least {_SHORTEST_TOKEN} characters. Set FOGLINE_TOKEN, or give --token-file."
        )
    if not all(token.isascii() and token.isprintable() for token in tokens):
        raise InputError("A token must be one line of ASCII.")
    if options.client_token and options.token in (None, options.client_token):
        raise InputError("A token for clients needs another for managing. Set FOGLINE_TOKEN too.")


def serve(options: Options, address: Address, companion: Companion | None = None) -> None:
    """Run until SIGTERM or Ctrl-C."""
    check_tokens(options, address.host)
    config = uvicorn.Config(
        "",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=GRACE,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    with (
        _listen(address) as listener,
        asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
    ):
        runner.run(_run(options, config, listener, address, companion))


async def _run(
    options: Options,
    config: uvicorn.Config,
    listener: socket.socket,
    address: Address,
    companion: Companion | None,
) -> None:
    server, port, background = _Server(config), listener.getsockname()[1], Background()
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    is_serving, most = False, most_connections()

    def stop() -> None:
        server.force_exit, server.should_exit = server.should_exit, True
        if main and not is_serving and not server.force_exit:
            main.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    with suppress(asyncio.CancelledError):
        async with running(options, port, most) as parts:
            clients = config.app = Clients(
                Guard(new_app(parts), options.token, options.client_token), most
            )
            try:
                config.load()
            except OSError as error:
                raise InputError(
                    f"{address.certificate}: cannot be used for TLS: {error}."
                ) from None
            if hasattr(signal, "SIGHUP"):
                signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(_reload, parts))
            host = f"[{address.host}]" if ":" in address.host else address.host
            url = f"{'https' if address.certificate else 'http'}://{host}:{port}"
            policies = ", ".join(f"{half} by {each.label}" for half, each in parts.policies.items())
            listener.listen(config.backlog)
            for line in _about_models(parts, url):
                _log.info(line)
            if not companion:
                _log.info(f"Serving {parts.scenario.name} at {url} ({policies}). Calls: {url}/docs")
            is_serving = True
            gc.freeze()  # or each full collection would stop an alarm for a tenth of a second
            try:
                if companion:
                    background.start(_accompany(companion(parts, url), server))
                await server.serve_on(listener, clients)
            finally:
                await background.stop()


def _about_models(parts: Parts, url: str) -> list[str]:
    servers = parts.admission.placing.catalogue.servers if parts.admission else {}
    lines = [
        f"{m.name} {each.inventory.in_words()}."
        for m, each in servers.items()
        if each.inventory.models
    ]
    return lines and [*lines[:20], f"Give OpenAI's clients {url}/v1, and Ollama's {url}"]


async def _accompany(work: Awaitable[None], server: _Server) -> None:
    """A companion stops first, so that the server has no requests of its to wait for."""
    task = asyncio.ensure_future(work)
    try:
        while not (server.should_exit or task.done()):
            await asyncio.sleep(0.05)
    finally:
        task.cancel()
        await task


def _reload(parts: Parts) -> None:
    try:
        parts.reload()
        _log.info(f"Reloaded {parts.scenario.name}.")
    except InputError as error:
        _log.warning(f"Nothing was reloaded. {error}")


def _listen(address: Address) -> socket.socket:
    """Bound now, so that a taken port is refused before anything starts."""
    listener = socket.socket(
        socket.AF_INET6 if ":" in address.host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address.host, address.port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {address.host} port {address.port}: {error}. Try another --port."
        ) from None
    return listener
