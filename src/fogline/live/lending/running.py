"""Connecting the lending half to the world, and leaving the world as it was."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp

from fogline.errors import InputError
from fogline.live.background import Background
from fogline.live.lending.journal import Journal
from fogline.live.lending.mqtt import Broker
from fogline.live.lending.neighbours import Caller
from fogline.live.lending.runtime import Lending
from fogline.live.lending.shaper import DryLink, Link, Shaper

_log = logging.getLogger("fogline")


@dataclass
class Connections:
    broker: Broker | None = None
    callers: dict[str, Caller] = field(default_factory=dict)


@asynccontextmanager
async def connected(
    lending: Lending, port: int, token: str | None, is_dry: bool
) -> AsyncIterator[Connections]:
    """A dry run changes no interface, publishes no rate, and makes no loan with a neighbour."""
    scenario, layout, found = lending.scenario, lending.layout, Connections()
    if layout.neighbours and not token and not is_dry:
        raise InputError(
            "Neighbours prove themselves with a token. Set FOGLINE_TOKEN, the same on each."
        )
    async with AsyncExitStack() as stack:
        background = Background()
        if scenario.mqtt:
            found.broker = Broker(scenario.mqtt, lending, is_dry)
        if layout.shaped:
            link = _open_link(stack, layout.shaped.interface or "", layout.shaped.direction, is_dry)
            lending.shape_with(Shaper(link, _control_ports(lending, port), scenario.name))
            stack.callback(link.remove)
            rate = (lending.node.pool() + sum(layout.reserves[0])) / 1e6
            _log.info(f"{layout.shaped.interface} is held to {rate:.4g} Mbit/s, reserves included.")
        http = await stack.enter_async_context(aiohttp.ClientSession())
        stack.callback(Journal(lending).write)
        stack.callback(lending.save)
        stack.callback(lending.flush)
        stack.push_async_callback(_give_back, found)
        stack.push_async_callback(background.stop)
        background.start(lending.watch())
        background.start(lending.look_after())
        for name in () if is_dry else layout.neighbours:
            found.callers[name] = Caller(lending, name, http, token or "")
            background.start(found.callers[name].run())
        if found.broker:
            background.start(found.broker.run())
            await found.broker.tried.wait()
        lending.save()
        yield found


async def _give_back(found: Connections) -> None:
    await asyncio.gather(*(caller.leave() for caller in found.callers.values()))


def _open_link(stack: AsyncExitStack, interface: str, direction: str, is_dry: bool) -> Link:
    if is_dry:
        return DryLink(interface, direction)
    if sys.platform != "linux":
        raise InputError("Only Linux can enforce rates. Remove `interface`, or try --dry-run.")
    from fogline.live.lending.htb import Htb

    link = Htb(interface, direction)
    stack.callback(link.close)
    return link


def _control_ports(lending: Lending, own: int) -> list[int]:
    mqtt, urls = lending.scenario.mqtt, [each.url for each in lending.layout.neighbours.values()]
    ports = {own, *lending.layout.fragments[0].control_ports, mqtt.chosen_port if mqtt else 1883}
    ports |= {urlsplit(url).port or (443 if url.startswith("https") else 80) for url in urls}
    return sorted(ports)
