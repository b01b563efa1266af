"""The calls that show machines, and add, drain, remove, wake and sleep them."""

from typing import Annotated

import tomli_w
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import Field

from fogline.errors import quote, suggest
from fogline.live.placing.members import Member
from fogline.live.placing.runtime import Placing
from fogline.live.service import bodies
from fogline.live.service.bodies import Message, as_json, problems, takes
from fogline.live.service.parts import Parts
from fogline.scenario.fields import Name
from fogline.scenario.serving import Url, name_of
from fogline.tables.table import label_key


class Added(Message):
    url: Url
    name: Name | None = None
    slots: Annotated[int, Field(ge=1, le=10_000)] | None = None


def add_machines(app: FastAPI, parts: Parts, placing: Placing) -> None:
    power, membership = placing.dispatcher.power, placing.membership

    def named(name: str) -> Member:
        members = {label_key(member.name): member for member in placing.placer.members}
        if (member := members.get(label_key(name))) is None:
            raise HTTPException(404, f"{quote(name)} is not a machine. {suggest(name, members)}")
        return member

    def shown(member: Member, status: int = 200) -> Response:
        return as_json(placing.machines().get(member.name, {}), status)

    @app.get("/v1/machines")
    async def machines() -> Response:
        """Each machine's state, slots, tasks, speed, bandwidth in bit/s, awake seconds and any models."""
        return as_json(placing.machines())

    @app.post(
        "/v1/machines",
        status_code=201,
        responses=problems(403, 413, 422),
        openapi_extra=takes(Added),
    )
    async def add(request: Request) -> Response:
        """Add a server. That survives a restart. It is sent requests, so the service must have a token."""
        if not parts.options.token:
            raise HTTPException(
                403, "Only a service with a token takes a new machine by a call. Set FOGLINE_TOKEN."
            )
        entry = (await bodies.read(request, Added)).model_dump(exclude_none=True)
        parts.add_machine({"name": name_of(entry["url"])} | entry)
        return shown(named(entry.get("name") or name_of(entry["url"])), 201)

    @app.delete("/v1/machines/{name}", status_code=202, responses=problems(404, 422))
    async def remove(name: str) -> Response:
        """Drain a machine, and then forget it. One that is declared comes back at a reload or a restart."""
        parts.remove_machine(member := named(name))
        return shown(member, 202)

    @app.put("/v1/machines/{name}/drain", responses=problems(404, 422))
    async def drain(name: str) -> Response:
        """Give a machine no new task. Its state is "drained" once it has none. That survives a restart."""
        membership.drain(member := named(name), True)
        return shown(member)

    @app.delete("/v1/machines/{name}/drain", responses=problems(404, 422))
    async def resume(name: str) -> Response:
        """Give a drained machine tasks again."""
        membership.drain(member := named(name), False)
        return shown(member)

    @app.post("/v1/machines/{name}/wake", status_code=202, responses=problems(404, 422))
    async def wake(name: str) -> Response:
        """Start to wake a machine. It sleeps again after the idle timeout."""
        power.wake(member := named(name))
        return shown(member, 202)

    @app.post("/v1/machines/{name}/sleep", responses=problems(404, 409, 422))
    async def sleep(name: str) -> Response:
        """Put an idle machine to sleep now."""
        if not await power.sleep(member := named(name)):
            raise HTTPException(409, f"{quote(name)} has tasks, or its `sleep` command refused.")
        return shown(member)

    @app.get(
        "/v1/fleet.toml",
        response_class=Response,
        responses={200: {"content": {"application/toml": {}}}},
    )
    async def fleet() -> Response:
        """The measured fleet as a scenario. Its tasks are the log in the state folder."""
        return Response(tomli_w.dumps(placing.measured("tasks.csv")), media_type="application/toml")
