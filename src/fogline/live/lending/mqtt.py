"""The broker: signals and capacities in, and each device's rate out. It reconnects by itself."""

import asyncio
import logging
import os
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiomqtt
import numpy as np

from fogline.errors import InputError, quote
from fogline.files import read_text
from fogline.live import clock
from fogline.live.lending.payloads import Rule, read_capacity
from fogline.live.lending.runtime import Lending
from fogline.scenario.signals import Feed, Mqtt
from fogline.tables.table import label_key

_log = logging.getLogger("fogline")
_RETRY = 0.5


class Broker:
    def __init__(self, settings: Mqtt, lending: Lending, only_listens: bool) -> None:
        self._settings, self._lending, self._folder = settings, lending, lending.scenario.folder
        self.is_connected, self._only_listens = False, only_listens
        self.tried = asyncio.Event()
        self._password = os.environ.pop("FOGLINE_MQTT_PASSWORD", None)  # workers do not inherit it
        if settings.password_file:
            self._password = read_text(self._path(settings.password_file), 10_000).strip("\n")
        self._tls = self._tls_context() if settings.is_secure else None
        self._changed, self._reloaded = asyncio.Event(), asyncio.Event()
        self._status = f"{settings.prefix}/{_level(lending.layout.fragments[0].name)}/status"
        self._readers: dict[str, list[Callable[[bytes, bool], None]]] = {}
        lending.on_change.append(self._changed.set)
        lending.on_reload.append(self._reloaded.set)

    async def run(self) -> None:
        where, complaint = f"{self._settings.host}:{self._settings.chosen_port}", None
        while True:
            try:
                async with self.client() as client, asyncio.TaskGroup() as group:
                    self._readers = {}
                    await self._subscribe(client)
                    await self._send(client, self._status, "online")
                    _log.info(f"Connected to the broker at {where}.")
                    self.is_connected, complaint = True, None
                    self.tried.set()
                    group.create_task(self._publish(client))
                    group.create_task(self._follow_reloads(client))
                    try:
                        async for message in client.messages:
                            self._read(message)
                    except asyncio.CancelledError:
                        with suppress(aiomqtt.MqttError):
                            await self._take_leave(client)
                        raise
            except* (aiomqtt.MqttError, OSError, ValueError) as errors:
                if complaint != (complaint := str(errors.exceptions[0])):
                    _log.warning(f"No connection to the broker at {where} ({complaint}). Retrying.")
            self.is_connected = False
            self.tried.set()
            await asyncio.sleep(_RETRY)

    def client(self) -> aiomqtt.Client:
        return aiomqtt.Client(
            self._settings.host,
            self._settings.chosen_port,
            username=self._settings.username,
            password=self._password,
            tls_context=self._tls,
            will=None if self._only_listens else aiomqtt.Will(self._status, "offline", retain=True),
            keepalive=10,
            timeout=5,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    async def _subscribe(self, client: aiomqtt.Client) -> None:
        layout, before = self._lending.layout, self._readers.keys()
        self._readers = {}
        for entry in layout.entries.values():
            if entry.signal and entry.role != "lender":
                reader = partial(self._signal, label_key(entry.name), Rule(entry.signal))
                topic = entry.signal.topic.replace("{name}", _level(entry.name, keep="/"))
                self._readers.setdefault(topic, []).append(reader)
        for number, fragment in enumerate(layout.fragments):
            if feed := fragment.capacity_feed:
                self._readers.setdefault(feed.topic, []).append(
                    partial(self._capacity, number, feed)
                )
        if new := [(topic, 1) for topic in self._readers.keys() - before]:
            await client.subscribe(new)

    async def _follow_reloads(self, client: aiomqtt.Client) -> None:
        while await self._reloaded.wait():
            self._reloaded.clear()
            await self._subscribe(client)

    def _read(self, message: aiomqtt.Message) -> None:
        payload, counts = message.payload, self._lending.counts
        assert isinstance(payload, bytes)
        for reader in self._readers.get(message.topic.value, ()):
            try:
                reader(payload, bool(message.retain))
            except ValueError:
                counts["unreadable"] += 1
                if counts["unreadable"].bit_count() == 1:
                    _log.warning(
                        f"{quote(message.topic.value)}: cannot read {quote(payload[:100])}"
                        f" ({counts['unreadable']:,} such messages so far)."
                    )

    def _signal(self, key: str, rule: Rule, payload: bytes, is_retained: bool) -> None:
        if (is_on := rule.read(payload)) is not None and key in self._lending.roster.numbers:
            self._lending.signal(key, is_on, is_retained=is_retained)

    def _capacity(self, fragment: int, feed: Feed, payload: bytes, _: bool) -> None:
        self._lending.feed_capacity(fragment, read_capacity(feed, payload))

    async def _publish(self, client: aiomqtt.Client) -> None:
        """Only the latest rates are sent, however many changes came meanwhile."""
        lending, layout = self._lending, None
        topics: list[str] = []
        while True:
            self._changed.clear()
            began = clock.now()
            if layout is not lending.layout:
                layout, before = lending.layout, set(topics)
                topics = [self._topic(each.name) for each in layout.entries.values()]
                sent, rates = np.full(len(topics), -1), lending.rates
                for topic in before - set(topics):
                    await self._send(client, topic, "")
            else:
                rates = lending.rates
            changed = (rates != sent).nonzero()[0]
            for at in changed[np.argsort(rates[changed] > sent[changed], kind="stable")].tolist():
                await self._send(client, topics[at], str(rates.item(at)))
            sent = rates
            if len(changed) > 20:  # signals matter more, so a flood of changes waits
                await asyncio.sleep(2 * (clock.now() - began))
            await self._changed.wait()

    async def _take_leave(self, client: aiomqtt.Client) -> None:
        """Every loan ends with us, so each device has its own rate again. A goodbye sends no will."""
        for entry, rate in zip(
            self._lending.layout.entries.values(), self._lending.rates, strict=True
        ):
            if rate != entry.rate:
                await self._send(client, self._topic(entry.name), str(entry.rate))
        await self._send(client, self._status, "offline")

    def _topic(self, device: str) -> str:
        return f"{self._settings.prefix}/{_level(device)}/rate"

    async def _send(self, client: aiomqtt.Client, topic: str, payload: str) -> None:
        if not self._only_listens:
            await client.publish(topic, payload, retain=True)

    def _path(self, name: str) -> Path:
        return self._folder / Path(name).expanduser()

    def _tls_context(self) -> ssl.SSLContext:
        ca, cert, key = (
            self._path(name) if name else None
            for name in (self._settings.ca_file, self._settings.cert_file, self._settings.key_file)
        )
        try:
            context = ssl.create_default_context(cafile=ca)
            if cert:
                context.load_cert_chain(cert, key)
        except OSError as error:
            raise InputError(
                f"{self._lending.scenario.name}: mqtt: ca_file, cert_file or key_file cannot be used: {error}."
            ) from None
        return context


def _level(name: str, keep: str = "") -> str:
    """A name as a part of a topic."""
    return re.sub(r"[+#/\0]", lambda found: found[0] if found[0] in keep else "_", name)
