"""`fogline check`: trying all that a scenario names, without changing or waking anything."""

import asyncio
import shutil
import socket
from collections.abc import Awaitable, Iterator
from contextlib import closing
from dataclasses import dataclass

import aiohttp
import aiomqtt

from fogline.errors import InputError, listed, quote
from fogline.live.lending.mqtt import Broker
from fogline.live.lending.runtime import Lending
from fogline.live.lending.shaper import DryLink, Shaper
from fogline.live.placing.health import probe
from fogline.live.placing.members import Member
from fogline.live.placing.membership import members_of
from fogline.live.placing.runtime import new_session
from fogline.live.servers.apis import model_key
from fogline.live.servers.survey import Inventory, NoAnswer, Surveyor
from fogline.live.service.parts import NO_NETWORK, Options, prepare
from fogline.live.state import State
from fogline.scenario.inputs import read_inputs
from fogline.scenario.outages import load_failures
from fogline.scenario.schema import Scenario

_TIMEOUT = 5.0


@dataclass(frozen=True)
class Finding:
    subject: str
    words: str
    is_fault: bool = False


async def check(options: Options) -> list[Finding]:
    """A scenario that cannot be read at all raises `InputError`."""
    scenario = options.load()
    functions, policies = prepare(options, scenario)
    found = [Finding(scenario.name, "is a valid scenario")]
    found += [Finding(f"The function for {quote(kind)}", "loads") for kind in functions]
    found += [Finding(scenario.name, NO_NETWORK)] * bool(scenario.topology) + _files(scenario)
    async with new_session(False) as http:
        members = members_of(scenario, options.keys)
        found += [each for member in members for each in _commands(member)]
        checks: list[Awaitable[Finding]] = [_server(http, m, scenario) for m in members if m.url]
        if address := scenario.serve.scheduler:
            checks.append(_scheduler(address))
        if "lending" in policies:
            with closing(State(None)) as state:
                lending = Lending(scenario, options.fragment, policies["lending"], state, True)
            found += _interface(lending)
            checks += [
                _neighbour(http, n, each.url, options.token)
                for n, each in lending.layout.neighbours.items()
            ]
            checks += [_broker(lending)] if scenario.mqtt else []
        return found + await asyncio.gather(*checks)


def _files(scenario: Scenario) -> list[Finding]:
    """The logs that `compare` would read."""
    sections = (scenario.tasks, scenario.emergencies, scenario.outages)
    if not (files := [str(each.file) for each in sections if each and each.file]):
        return []
    try:
        workload = read_inputs(scenario).workload
        if scenario.outages and workload:
            names = [name for entry in scenario.machines for name in entry.names]
            load_failures(scenario.outages, names, workload)
    except InputError as error:
        return [Finding("", str(error).removesuffix("."), True)]
    return [Finding(file, "can be read") for file in files]


def _commands(member: Member) -> Iterator[Finding]:
    for key, words in (("wake", member.entry.wake), ("sleep", member.entry.sleep)):
        if words and not shutil.which(program := member.command(words)[0]):
            yield Finding(
                member.name, f"has {quote(program)} as its `{key}`, which cannot be run here", True
            )


async def _server(http: aiohttp.ClientSession, member: Member, scenario: Scenario) -> Finding:
    timeout = scenario.serve.health_timeout
    if problem := await probe(http, member, Inventory(), timeout):
        if member.entry.wake:
            return Finding(member.name, f"may be asleep, and was not woken: {problem}")
        return Finding(member.name, f"is down: {problem}", True)
    try:
        inventory = await Surveyor(http, timeout).inventory(member)
    except NoAnswer:
        return Finding(member.name, "answers, but not when it is asked for its models", True)
    if inventory.problem:
        return Finding(
            member.name, f"cannot be used: {inventory.problem}. {member.key_hint}"[:-1], True
        )
    if inventory.ollama is None and inventory.openai is None:
        return Finding(
            member.name, "answers, but is no model server, so only /v1/forward reaches it"
        )
    absent = [kind for kind in member.entry.kinds or () if model_key(kind) not in inventory.models]
    lacks = f". Of its `kinds`, these are not among them: {listed(absent)}" * bool(absent)
    return Finding(member.name, inventory.in_words() + lacks, not inventory.models)


async def _scheduler(address: str) -> Finding:
    from distributed.core import rpc  # Dask takes half a second to import
    from distributed.security import Security

    try:
        arguments = Security().get_connection_args("client")
        async with asyncio.timeout(_TIMEOUT), rpc(address, connection_args=arguments) as scheduler:
            return Finding(
                "The Dask scheduler", f"answers, and has {len(await scheduler.ncores())} workers"
            )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        return Finding("The Dask scheduler", f"does not answer: {str(error) or 'no reply'}", True)


def _interface(lending: Lending) -> list[Finding]:
    if not ((shaped := lending.layout.shaped) and (name := shaped.interface)):
        return []
    Shaper(DryLink(name, shaped.direction), [], lending.scenario.name).check(lending.layout)
    is_there = name in dict(socket.if_nameindex()).values()
    return [
        Finding(f"The interface {name}", "is there" if is_there else "is not there", not is_there)
    ]


async def _neighbour(
    http: aiohttp.ClientSession, name: str, url: str, token: str | None
) -> Finding:
    subject, headers = f"The neighbour {name}", {"Authorization": f"Bearer {token}"}
    if not token:
        return Finding(subject, "needs a token. Set FOGLINE_TOKEN, the same on each", True)
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            http.get(f"{url}/v1/loans", headers=headers, allow_redirects=False) as answer,
        ):
            words = {200: "answers", 401: "refuses the token"}.get(
                answer.status, f"answers {answer.status}"
            )
            return Finding(subject, words, answer.status != 200)
    except (aiohttp.ClientError, TimeoutError) as error:
        return Finding(subject, f"does not answer: {str(error) or 'no reply'}", True)


async def _broker(lending: Lending) -> Finding:
    assert lending.scenario.mqtt is not None
    try:
        async with Broker(lending.scenario.mqtt, lending, True).client():
            return Finding("The broker", "takes a connection")
    except (aiomqtt.MqttError, OSError, ValueError) as error:
        return Finding("The broker", f"takes no connection: {error}", True)
