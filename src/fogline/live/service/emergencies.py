"""The calls of the lending half: signals, devices, capacities, and neighbours' leases."""

from dataclasses import asdict
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from pydantic import Field

from fogline.errors import quote, suggest
from fogline.lending.leases import Ask
from fogline.live.lending.running import Connections
from fogline.live.lending.runtime import Lending
from fogline.live.service import bodies
from fogline.live.service.bodies import Message, Rate, as_json, problems, takes
from fogline.scenario.lending import Priority
from fogline.tables.table import label_key

Holder = Annotated[
    str, Query(max_length=100, description="Who holds it open. It lasts until the last lets go.")
]
_Amount = Annotated[int, Field(ge=0, le=10**16)]
_Word = Annotated[str, Field(max_length=500)]


class Wishes(Message):
    priority: Priority | None = None
    extra: Rate | None = None


class Figures(Wishes):
    rate: Rate | None = None
    floor: Rate | None = None


class Uplink(Message):
    capacity: Rate


class Lease(Message):
    fragment: _Word
    call_back: bool
    id: _Word
    token: _Word
    want: _Amount
    keep: _Amount
    urgency: Priority
    outlives: bool


def add_emergencies(app: FastAPI, lending: Lending, connections: Connections) -> None:
    def key_of(device: str) -> str:
        if (key := label_key(device)) not in lending.roster.numbers:
            hint = suggest(device, lending.roster.numbers)
            raise HTTPException(404, f"{quote(device)} is not a device here. {hint}")
        return key

    async def shown(key: str) -> Response:
        await lending.settled()
        return as_json(lending.describe(key))

    @app.put(
        "/v1/emergencies/{device:path}",
        responses=problems(404, 409, 413, 422),
        openapi_extra=takes(Wishes, required=False),
    )
    async def begin(device: str, request: Request, holder: Holder = "") -> Response:
        """An emergency starts. Its new rate is in force by the answer, but for a neighbour's part."""
        bodies.check_query(request, "holder")
        wishes = (await bodies.read(request, Wishes)).model_dump(exclude_none=True)
        if not lending.signal(key := key_of(device), True, holder, wishes=wishes):
            raise HTTPException(409, f"{lending.roster.why_ignored(key, holder)} DELETE it first.")
        return await shown(key)

    @app.delete("/v1/emergencies/{device:path}", responses=problems(404, 422))
    async def end(device: str, request: Request, holder: Holder = "") -> Response:
        """An emergency ends, after any `hold`, unless another holder keeps it open."""
        bodies.check_query(request, "holder")
        lending.signal(key := key_of(device), False, holder)
        return await shown(key)

    @app.get("/v1/devices")
    async def devices() -> Response:
        """Each device's rate in bit/s, whether it is in an emergency, and its figures."""
        return as_json(lending.devices())

    @app.patch(
        "/v1/devices/{device:path}", responses=problems(404, 413, 422), openapi_extra=takes(Figures)
    )
    async def change(device: str, request: Request) -> Response:
        """Change a device's figures. That survives a restart, and lasts until the next reload."""
        figures = (await bodies.read(request, Figures)).model_dump(exclude_none=True)
        lending.change(key := key_of(device), figures)
        return await shown(key)

    @app.put(
        "/v1/capacity/{fragment}", responses=problems(404, 413, 422), openapi_extra=takes(Uplink)
    )
    async def capacity(fragment: str, request: Request) -> Response:
        """The uplink's rate, in bit/s or like "20 Mbit/s". It stands until the next."""
        uplink, names = (
            await bodies.read(request, Uplink),
            [each.name for each in lending.layout.fragments],
        )
        if label_key(fragment) not in (keys := list(map(label_key, names))):
            raise HTTPException(
                404, f"{quote(fragment)} is not a fragment here. {suggest(fragment, names)}"
            )
        lending.feed_capacity(keys.index(label_key(fragment)), uplink.capacity)
        await lending.settled()
        return as_json({"capacity": uplink.capacity})

    @app.get("/v1/loans")
    async def loans() -> Response:
        """Who lends to whom, in bit/s."""
        return as_json(
            [{"lender": a, "borrower": b, "rate": rate} for a, b, rate in lending.node.loans()]
        )

    def neighbour(name: str) -> str:
        for known in connections.callers:
            if label_key(known) == label_key(name):
                return known
        raise HTTPException(404, f"{quote(name)} is not a neighbour.")

    @app.post("/v1/leases", responses=problems(404, 413, 422, 503), openapi_extra=takes(Lease))
    async def lease(request: Request) -> Response:
        """For neighbours: ask for, renew or release a loan, and get the help list."""
        asked = await bodies.read(request, Lease)
        name = neighbour(asked.fragment)
        answer = lending.answer(name, Ask(**asked.model_dump(exclude={"fragment", "call_back"})))
        if answer is None:
            raise HTTPException(503, "No loan can be enforced or written down just now.")
        if asked.call_back:
            connections.callers[name].call_soon()
        return as_json(asdict(answer))

    @app.delete("/v1/leases/{fragment}", responses=problems(404, 422))
    async def write_off(fragment: str) -> Response:
        """Take back a loan whose lease has ended, from a neighbour that you know to be switched off."""
        lending.write_off(name := neighbour(fragment))
        return as_json({"out": lending.landlords[name].out})
